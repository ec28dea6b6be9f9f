-- Rows compare in three values
CREATE TABLE t (id INT, n INT)
INSERT INTO t VALUES (1, NULL), (2, -1), (3, 0), (4, 5)
SELECT a.id FROM t a JOIN t b ON (a.n, a.id) = (b.n, b.id)
    follows: mysql
SELECT id FROM t WHERE (n, id) IN (SELECT n, id FROM t)
SELECT id FROM t WHERE (n, id) NOT IN (SELECT n, id FROM t WHERE id < 3)
SELECT id FROM t WHERE (n, id) IN ((NULL, 1), (0, 3))
    follows: mysql
SELECT id FROM t WHERE (n, id) = (SELECT n, id FROM t WHERE id = 3)
    refusable: as only MySQL has it
DELETE FROM t WHERE (n, id) < (0, 0)
SELECT id FROM t

-- The place of NULL in an order
CREATE TABLE t (id INT, n INT)
INSERT INTO t VALUES (1, NULL), (2, -1), (3, 5)
SELECT id FROM t ORDER BY n DESC LIMIT 1
SELECT id FROM t ORDER BY n
    follows: duckdb
SELECT id FROM t ORDER BY n DESC NULLS FIRST
SELECT id, row_number() OVER (ORDER BY n DESC) FROM t
SELECT group_concat(id ORDER BY n + 2 DESC) FROM t
SELECT n FROM t UNION ALL SELECT 7 ORDER BY 1 DESC

-- Set operations count duplicates
CREATE TABLE a (x INT)
CREATE TABLE b (x INT)
INSERT INTO a VALUES (1), (1), (1), (NULL), (NULL), (2)
INSERT INTO b VALUES (1), (NULL), (3)
SELECT x FROM a {EXCEPT|INTERSECT|UNION} {ALL|DISTINCT} SELECT x FROM b
SELECT x FROM a UNION SELECT x FROM b INTERSECT SELECT 3
SELECT x FROM a {EXCEPT|INTERSECT|UNION} SELECT 1.5
SELECT x FROM b UNION ALL SELECT 'text'
SELECT DATE '2024-01-31' UNION SELECT TIMESTAMP '2024-01-31 10:00:00'
SELECT 9007199254740993 UNION SELECT 18446744073709551615

-- Joins on different types
CREATE TABLE a (i INT, b BIGINT, d DATE)
CREATE TABLE b (p DECIMAL(9, 2), u DECIMAL(20, 0), ts DATETIME, v TEXT)
INSERT INTO a VALUES (1, 9007199254740993, '2024-01-31'), (2, -1, '2024-02-01')
INSERT INTO b VALUES (1.40, 9007199254740992, '2024-01-31 10:00:00', '01'), (2, -1, '2024-02-01', '2')
SELECT i FROM a JOIN b ON {i = p|a.b = u|d = ts|i = v}
SELECT i FROM a WHERE {i|d} IN (SELECT {p|ts} FROM b WHERE false)
    refusable: where the types differ
SELECT i FROM a WHERE i IN (SELECT p FROM b)
SELECT i FROM a WHERE d NOT IN (SELECT ts FROM b)

-- Subqueries
CREATE TABLE a (id INT, x INT)
CREATE TABLE b (id INT, x INT)
INSERT INTO a VALUES (1, 1), (2, 2), (3, NULL), (4, 4)
INSERT INTO b VALUES (1, 1), (2, 1), (3, NULL), (4, 2)
SELECT id, CASE WHEN x IN (SELECT x FROM b) THEN 'in' ELSE 'out' END FROM a
SELECT id, x IN (SELECT x FROM b), x NOT IN (SELECT x FROM b WHERE id > 3) FROM a
SELECT id, CASE WHEN EXISTS (SELECT 1 FROM b WHERE b.x = a.x) THEN 1 ELSE 0 END FROM a
SELECT sum(x IN (SELECT x FROM b)), sum(EXISTS (SELECT 1 FROM b WHERE b.x = a.x)) FROM a
SELECT id FROM a WHERE 0 IN (SELECT count(*) FROM b WHERE b.x = a.x)
SELECT id FROM a WHERE x + 0 NOT IN (SELECT x FROM b WHERE b.x = a.x)
SELECT id FROM a WHERE EXISTS (SELECT 1 FROM b WHERE EXISTS (SELECT 1 FROM b c WHERE c.x = a.x AND c.id > b.id))
SELECT a.id, b.id FROM a {JOIN|LEFT JOIN} b ON b.id = (SELECT max(id) FROM b c WHERE c.x = a.x)
SELECT id FROM a WHERE x {>|=|<>} {ANY|ALL} (SELECT x FROM b WHERE id <> 3)
SELECT id, (SELECT id FROM b WHERE b.x = a.x) FROM a
SELECT id FROM a ORDER BY (SELECT count(*) FROM b WHERE b.x = a.x), id
SELECT a.id, l.id FROM a, LATERAL (SELECT id FROM b WHERE b.x = a.x) l
SELECT a.id, l.id FROM a, LATERAL (SELECT id FROM b WHERE b.x <= a.x ORDER BY id DESC LIMIT 2) l
SELECT a.id, l.n FROM a LEFT JOIN LATERAL (SELECT count(*) AS n FROM b WHERE b.x = a.x) l ON true
WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 4) SELECT n, n / 2 FROM r
UPDATE a SET x = (SELECT count(*) FROM b WHERE b.x = a.x) WHERE id NOT IN (SELECT id FROM b WHERE x = 2)
SELECT id, x FROM a

-- Unnesting
CREATE TABLE t (id INT, xs INT[])
    mysql: -
INSERT INTO t VALUES (1, [1, 2]), (2, []), (3, NULL), (4, [NULL])
SELECT id, x FROM t, unnest(xs) AS u(x)
SELECT id, x FROM t LEFT JOIN unnest(t.xs) AS u(x) ON true
SELECT count(*) FROM t, unnest(xs)
SELECT id, unnest(xs) FROM t

-- Names in GROUP BY, HAVING and ORDER BY
CREATE TABLE t (a INT, b INT)
INSERT INTO t VALUES (1, 3), (2, 2), (3, 1), (3, NULL)
SELECT -a AS a FROM t ORDER BY a
SELECT a AS b, count(*) FROM t WHERE b > 1 GROUP BY a
SELECT a % 2 AS k, sum(b) AS total FROM t GROUP BY k HAVING total > 2
SELECT a, sum(b) AS b FROM t GROUP BY a ORDER BY b DESC
SELECT a, sum(b), grouping(a) FROM t GROUP BY a WITH ROLLUP
    duckdb: SELECT a, sum(b), grouping(a) FROM t GROUP BY ROLLUP (a)
SELECT * FROM t x JOIN t y USING (b)
SELECT a FROM t ORDER BY a LIMIT 1, 2
    duckdb: SELECT a FROM t ORDER BY a LIMIT 2 OFFSET 1

-- An outer table with the name of an inner column
CREATE TABLE status (id INT, status VARCHAR(5))
CREATE TABLE item (id INT, status INT)
INSERT INTO status VALUES (1, 'a'), (2, 'b')
INSERT INTO item VALUES (1, 1)
SELECT status.id FROM status WHERE EXISTS (SELECT 1 FROM item WHERE item.status = status.id)
SELECT id, (SELECT status.status FROM item WHERE status = status.id) FROM status
SELECT id.id FROM status id WHERE EXISTS (SELECT 1 FROM item WHERE EXISTS (SELECT 1 FROM item i WHERE i.id = id.id))
DELETE FROM status WHERE NOT EXISTS (SELECT 1 FROM item WHERE item.status = status.id)
SELECT id FROM status

-- A constant as a key of GROUP BY
CREATE TABLE t (g INT)
INSERT INTO t VALUES (1), (1), (2)
SELECT 2024 AS yr, count(*) FROM t GROUP BY yr
SELECT g, 3 AS lvl, -1 AS k, count(*) FROM t GROUP BY g, lvl, k
SELECT 2 AS k, count(*) FROM t WHERE g > 5 GROUP BY k
SELECT 7, count(*) FROM t GROUP BY 1
