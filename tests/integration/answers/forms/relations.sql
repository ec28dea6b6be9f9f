-- Whole queries, in which values of two types meet as keys.
SELECT l.n, r.n FROM v l JOIN v r ON l.$number/tinyint/float = r.$int/double/decimal
SELECT l.n, r.n FROM v l JOIN v r ON l.$moment = r.$moment
SELECT l.n, r.n FROM v l JOIN v r ON l.$text/binary/boolean/time/json/nonfinite = r.$1
SELECT n FROM v WHERE $int/bigint/double/decimal {IN|NOT IN} (SELECT $number FROM v WHERE $2 IS NOT NULL)
SELECT $int/bigint/double/decimal FROM v UNION SELECT $number FROM v
SELECT $int/double FROM v {INTERSECT|EXCEPT ALL} SELECT $bigint/decimal FROM v
SELECT $moment FROM v UNION ALL SELECT $moment FROM v
SELECT min(n), count(*) FROM v GROUP BY $any/float/json/nonfinite/ints
SELECT n FROM v ORDER BY $any/float {ASC|DESC}, n
SELECT n FROM v ORDER BY $nonfinite/ints {ASC|DESC} NULLS LAST, n
SELECT n FROM v ORDER BY $double/text/nonfinite DESC, n LIMIT 3
SELECT count(*), min($any/float/nonfinite), max($1) FROM v
