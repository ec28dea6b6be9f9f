-- Division
CREATE TABLE t (id INT, n INT, v TEXT, price DECIMAL(9, 2))
INSERT INTO t VALUES (1, 7, 'a', 20.50), (2, 4, 'b', 1), (3, NULL, 'c', 2), (4, 1, 'd', 4)
SELECT 7 / 2, -7 / 2, 1 / 4 * 4
SELECT sum(v = 'b') / count(*) FROM t
SELECT 2 / price FROM t
SELECT DISTINCT n / 3 FROM t
SELECT 7 DIV 2, -7 DIV 2
    duckdb: SELECT 7 // 2, -7 // 2
UPDATE t SET price = n / 2
SELECT id, price FROM t

-- Casts round
SELECT CAST(1.9 AS INT), CAST(-1.9 AS INT), CAST(2.5 AS INT)
SELECT CAST(1.9 AS SIGNED), CAST(1.005 AS DECIMAL(9, 2))

-- Integers at their limits
CREATE TABLE t (i INT, b BIGINT)
INSERT INTO t VALUES (-2147483648, 9007199254740993)
SELECT -i FROM t
SELECT abs(i) FROM t
SELECT ceil(b), floor(b), round(b) FROM t
    follows: mysql

-- Ranks are signed
CREATE TABLE t (a INT, b INT)
INSERT INTO t VALUES (1, 3), (2, 2), (3, 1)
SELECT a, rank() OVER (ORDER BY a) - rank() OVER (ORDER BY b) FROM t
    mysql: -

-- A date with hours is a timestamp
CREATE TABLE t (d DATE, ts DATETIME)
INSERT INTO t VALUES ('2024-01-31', NULL)
SELECT DATE '2024-01-31' - INTERVAL 1 HOUR
UPDATE t SET ts = d + INTERVAL 9 HOUR
SELECT ts FROM t
SELECT d + INTERVAL 1 HOUR * n FROM t, (SELECT 3 AS n) x
    mysql: SELECT d + INTERVAL n HOUR FROM t, (SELECT 3 AS n) x

-- An instant in another zone
SELECT TIMESTAMPTZ '2024-01-31 23:30:00+00:00' AT TIME ZONE 'Europe/Berlin'

-- The session's zone, in zone Europe/Berlin
SELECT convert_tz('2024-01-31 12:00:00', '+00:00', '+02:00')
SELECT convert_tz('2024-07-31 12:00:00', 'Europe/Berlin', 'UTC')
SELECT timestampdiff(MINUTE, utc_timestamp(), now()) IN (60, 120)
    duckdb: -

-- A date is no number of days
CREATE TABLE t (id INT, d DATE)
INSERT INTO t VALUES (1, '2023-01-01'), (2, '2024-01-01'), (3, NULL)
DELETE FROM t WHERE d < 20230601
SELECT id FROM t

-- Text is widened before it is compared
CREATE TABLE t (id INT, d DATE, p DECIMAL(9, 2))
INSERT INTO t VALUES (1, '2024-01-31', 0.99), (2, '2024-02-01', 1.00)
SELECT id FROM t WHERE d >= '2024-01-31 10:00:00'
    follows: mysql
SELECT id FROM t WHERE d = '2024-01-31 10:00:00'
    follows: mysql
SELECT id FROM t WHERE p = '0.994'
    follows: mysql
SELECT id FROM t WHERE p = '0.99'
SELECT id FROM t WHERE id < 1.5
SELECT id FROM t WHERE id IN (1.5, 2.0)

-- Guards
CREATE TABLE t (a INT, b INT)
INSERT INTO t VALUES (4, 2), (1, 0), (1, 1), (9, 2), (3, NULL)
SELECT a FROM t WHERE b <> 0 AND a / b > 1
SELECT a FROM t WHERE b = 0 OR a / b > 1
SELECT a FROM (SELECT * FROM t WHERE b <> 0) s WHERE a / b > 1
SELECT sum(CASE WHEN b <> 0 THEN a / b END), sum(a / nullif(b, 0)) FROM t
SELECT a FROM t GROUP BY a HAVING min(b) <> 0 AND a / min(b) > 1
SELECT x.a FROM t x JOIN t y ON y.b <> 0 AND x.a / y.b > 4
SELECT b, a % b + c FROM (SELECT a, b, a AS c FROM t) s WHERE b <> 0
DELETE FROM t WHERE b <> 0 AND a / b > 1
SELECT a, b FROM t

-- A select list runs only on the rows that are kept
CREATE TABLE t (id INT, a INT, b INT, v TEXT)
INSERT INTO t VALUES (0, 1, 0, 'x'), (1, 4, 3, '7')
SELECT id, a % b FROM t WHERE id = 1
SELECT b, a % b + id FROM t WHERE b <> 0
SELECT id, CAST(v AS SIGNED) + a FROM t WHERE id > 0
SELECT x.id, x.a % x.b FROM t x JOIN t y ON x.id = y.id + 1

-- Sliding sums of floats
CREATE TABLE t (id INT, x DOUBLE)
INSERT INTO t VALUES (1, 1e20), (2, 1), (3, 1), (4, 1)
SELECT id, sum(x) OVER (ORDER BY id ROWS 1 PRECEDING) FROM t
SELECT id, avg(x) OVER (ORDER BY id ROWS 1 PRECEDING) FROM t
UPDATE t SET x = CAST('NaN' AS DOUBLE) WHERE id = 1
    mysql: -
SELECT id, sum(x) OVER (ORDER BY id ROWS 1 PRECEDING) FROM t

-- The two zeros are one value
CREATE TABLE t (id INT, x DOUBLE)
INSERT INTO t VALUES (1, 0e0), (2, -0e0), (3, 1)
SELECT id, count(*) OVER (PARTITION BY x), rank() OVER (ORDER BY x) FROM t
SELECT count(*) FROM t GROUP BY x
SELECT count(DISTINCT x) FROM t
SELECT count(*) FROM t a JOIN t b ON a.x = b.x
SELECT id FROM t WHERE x IN (SELECT x FROM t WHERE id = 1)
SELECT count(*) FROM (SELECT x FROM t UNION SELECT x FROM t) u
SELECT id FROM t WHERE x = 0
SELECT id FROM t ORDER BY x, id

-- JSON compares by value
CREATE TABLE t (id INT, j JSON)
INSERT INTO t VALUES (1, '{"s":"x","a":1,"tags":["p","q"]}'), (2, '{"s":"y","a":9}'), (3, '{"a":10}')
SELECT id FROM t WHERE j->'$.s' = 'x'
    duckdb: -
    refusable: naming ->>
SELECT max(j->'$.a') FROM t
    duckdb: -
    refusable: naming ->>
SELECT id FROM t ORDER BY j->'$.a'
    duckdb: -
    refusable: naming ->>
SELECT id FROM t WHERE (j->>'$.s') = 'x'
SELECT j:tags::string[] FROM t WHERE id = 1
    mysql: -
    duckdb: SELECT (j->'tags')::string[] FROM t WHERE id = 1
SELECT id, tag FROM t, unnest(CAST(j->'$.tags' AS STRING[])) AS u(tag)

-- Names that MySQL has too
SELECT concat('a', NULL)
    follows: duckdb
SELECT greatest(1, NULL)
    follows: duckdb
SELECT length('é'), log(100), week(DATE '2021-01-03')
    follows: duckdb
SELECT substring('hello', -2)
SELECT trim(TRAILING '.com' FROM 'telecom.com')
SELECT regexp_replace('banana', 'a', 'o')
SELECT 'a%' LIKE 'a|%' ESCAPE '|', 'ab' LIKE 'a|%' ESCAPE '|'

-- Aggregates that MySQL has too
CREATE TABLE t (id INT, a TEXT, b TEXT)
INSERT INTO t VALUES (1, 'p', 'x'), (2, 'q', 'y'), (3, 'q', NULL)
SELECT variance(id) FROM t
    follows: duckdb
SELECT group_concat(a, b ORDER BY id) FROM t
    duckdb, embedded: -
SELECT id FROM t WHERE id = 1 || id = 2
    embedded: -
    refusable: naming OR
SELECT string_agg(a, ',' ORDER BY id), string_agg(a, ',' ORDER BY id DESC) FROM t
SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY id), mode(a) FROM t
SELECT mode() WITHIN GROUP (ORDER BY a) FROM t

-- Aggregates of no rows
CREATE TABLE t (i INT, d DOUBLE, p DECIMAL(9, 2), v TEXT)
SELECT count(*), count(i), sum(i), avg(d), sum(p), min(v), group_concat(v), var_pop(d) FROM t
SELECT bit_or(i), bit_and(i) FROM t
SELECT i, count(*) FROM t GROUP BY i
SELECT count(*) FROM t HAVING count(*) > 0

-- Precedence
SELECT -2 * 3 + 4 % 3, 2 - 1 - 1, 8 / 2 / 2, NOT 1 = 2, 1 < 2 = true
SELECT 1 + 2 << 1, 6 & 3 | 8, 1 | 2 & 4
SELECT true OR true AND false, NOT false AND false, 2 BETWEEN 1 AND 3 AND true
SELECT 2 * 3 ^ 2
    duckdb: -
    embedded: -
SELECT 7 DIV 2 * 2, 7 DIV 2 + 1, true XOR true AND false
    duckdb: -
SELECT 'a' 'b'
    duckdb, embedded: -

-- A quotient times its divisor never passes the dividend
CREATE TABLE t (id INT, qty INT, price DECIMAL(12, 2), fine DECIMAL(12, 5))
INSERT INTO t VALUES (1, 2, 1500, 1500), (2, 20, 10.50, 1500), (3, 3, 20, 1500)
SELECT ceil(price / 7 * 7), price / 7 * 7 <= price, ceil(fine / 7 * 7) FROM t WHERE id = 1
SELECT ceil(20 / 3 * 3), ceil(2 / 3 * 300)
SELECT id FROM t WHERE qty / 3 * 3 <= qty
SELECT ceil(avg(price) * 3) FROM t WHERE id > 0
SELECT round(CAST(2 AS DECIMAL(9, 2)) / 3.00 * 1000000000000)
SELECT sum(CAST(id / id AS DECIMAL(9, 2)) / 3) FROM t

-- A product of quotients
CREATE TABLE t (price DECIMAL(12, 2), a DECIMAL(5, 2), b DECIMAL(5, 2))
INSERT INTO t VALUES (1500, 10, 19), (3300000000, 2, 3)
SELECT round(price * (1 - a / 100) * (1 + b / 100) * (1 + a / 100) * (1 - b / 100) * (1 + a / 50), 2) FROM t
SELECT round((1 + 5 / 100) * (1 + 7 / 100) * (1 - 3 / 100) * (1 + 2 / 100) * price, 2) FROM t

-- Aggregates that differ only in parentheses
CREATE TABLE t (id INT, qty INT)
INSERT INTO t VALUES (1, 1), (2, 0), (3, 5)
SELECT sum(CASE WHEN (id = 2 OR id = 1) AND qty > 0 THEN 1 ELSE 0 END), sum(CASE WHEN id = 2 OR (id = 1 AND qty > 0) THEN 1 ELSE 0 END) FROM t
SELECT count(CASE WHEN (NOT id > 1) AND qty > 0 THEN 1 END), count(CASE WHEN NOT (id > 1 AND qty > 0) THEN 1 END) FROM t

-- Signs bind more tightly than other operators
SELECT -1 ^ 1, ~1 DIV 2, -7 % 4
    duckdb: SELECT xor(-1, 1), (~1) // 2, -7 % 4
