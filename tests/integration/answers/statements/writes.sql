-- An assignment that reads an earlier one
CREATE TABLE t (n INT, b INT)
INSERT INTO t VALUES (1, 0)
UPDATE t SET n = n + 1, b = n
SELECT n, b FROM t
    follows: duckdb

-- An upsert's assignment that reads an earlier one
CREATE TABLE t (id INT PRIMARY KEY, n INT, b INT)
INSERT INTO t VALUES (1, 1, 0)
INSERT INTO t VALUES (1, 5, 5) ON DUPLICATE KEY UPDATE n = n + 1, b = n
    duckdb: INSERT INTO t VALUES (1, 5, 5) ON CONFLICT DO UPDATE SET n = n + 1, b = n
SELECT n, b FROM t
    follows: duckdb

-- Columns and a query in CREATE TABLE
CREATE TABLE z (a INT, b INT) SELECT 1 b, 2 a
    embedded: -
SELECT a, b FROM z
    refusable: over the wire

-- REAL
CREATE TABLE t (r REAL)
INSERT INTO t VALUES (0.1234567890123)
SELECT r FROM t
    follows: duckdb

-- The length of text
CREATE TABLE t (v VARCHAR(2))
INSERT INTO t VALUES ('éé')
SELECT v FROM t
INSERT INTO t VALUES ('abc')
    duckdb: -
SELECT v FROM t

-- The length of text in an update
CREATE TABLE t (v CHAR(2))
    duckdb: -
INSERT INTO t VALUES ('ab')
UPDATE t SET v = concat(v, 'c')
SELECT v FROM t

-- AUTO_INCREMENT
CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v TEXT)
INSERT INTO t (v) VALUES ('a'), ('b')
SELECT id, v FROM t
REPLACE INTO t VALUES (0, 'c'), (0, 'd')
SELECT id, v FROM t
INSERT INTO t VALUES (10, 'e')
INSERT INTO t VALUES (NULL, 'f')
SELECT id, v FROM t
SELECT last_insert_id()
    embedded: -

-- A collation that ignores case
SET NAMES utf8mb4 COLLATE utf8mb4_0900_ai_ci
    embedded, duckdb: -
SELECT 'a' = 'A'
    refusable: as text compares by bytes

-- A collation in an expression
SELECT 'a' = 'A' COLLATE utf8mb4_0900_ai_ci
    duckdb: -
    refusable: as text compares by bytes

-- Pipes that join text
SET sql_mode = 'PIPES_AS_CONCAT'
    embedded, duckdb: -
SELECT 'a' || 'b'
SELECT 1 || 2
    refusable: naming concat

-- Two source rows match and one acts
CREATE TABLE t (id INT, n INT)
CREATE TABLE s (id INT, n INT)
INSERT INTO t VALUES (1, 0), (2, 0)
INSERT INTO s VALUES (1, 5), (1, -5), (3, 7)
MERGE INTO t USING s ON t.id = s.id WHEN MATCHED AND s.n > 0 THEN UPDATE SET n = s.n WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.n)
SELECT id, n FROM t

-- A default and a view divide
CREATE TABLE t (id INT, p DECIMAL(9, 2) DEFAULT (7 / 2))
INSERT INTO t (id) VALUES (1)
SELECT p FROM t
CREATE VIEW halves AS SELECT id / 2 AS half FROM t
SELECT half FROM halves
CREATE TABLE copied AS SELECT id / 2 AS half FROM t
SELECT half FROM copied

-- A view keeps the meaning of its text
CREATE VIEW v AS SELECT length('é') AS n, concat('a', NULL) AS c
SELECT n, c FROM v
    follows: duckdb

-- Writes in summer time, in zone Europe/Berlin
CREATE TABLE t (id INT, ts DATETIME, d DATE)
INSERT INTO t VALUES (1, '2024-07-01 00:30:00', '2024-07-01'), (2, '2024-06-30 23:30:00', '2024-06-30')
SELECT id FROM t WHERE ts >= '2024-07-01'
SELECT id FROM t WHERE ts >= DATE '2024-07-01'
SELECT id FROM t WHERE CAST(ts AS DATE) = d
SELECT id FROM t WHERE date(ts) = '2024-07-01'
UPDATE t SET ts = d
SELECT id, ts FROM t
