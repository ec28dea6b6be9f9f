CREATE DATABASE shop retention = '3 days';
USE shop;
CREATE TABLE numbers (
    id INT PRIMARY KEY, flag BOOLEAN, a TINYINT, b BIGINT, c BIGINT UNSIGNED, m MEDIUMINT,
    f FLOAT, d DOUBLE, wide DECIMAL(38, 0), fine DECIMAL(38, 38)
) row_per_block = 100 retention = '2 days' comment = 'it''s \ here';
INSERT INTO numbers VALUES
    (1, true, -128, -9223372036854775808, 18446744073709551615, -8388608, 3.4028235e38, 1.7976931348623157e308,
        99999999999999999999999999999999999999, 0.99999999999999999999999999999999999999),
    (2, false, 127, 9223372036854775807, 0, 8388607, 1e-45, 5e-324,
        -99999999999999999999999999999999999999, -0.00000000000000000000000000000000000001),
    (3, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO numbers (id, f, d) VALUES
    (4, 'NaN', 'NaN'), (5, 'inf', '-inf'), (6, -0.0, -0.0), (7, 0.1, 0.30000000000000004), (8, 16777216, 1e22);
INSERT INTO numbers (id, f, d) SELECT 100 + number, exp(number / 7.0) / 3, sin(number) * power(10, number - 150) FROM numbers(300);

CREATE TABLE texts (id INT, t STRING, c CHAR(4), b BINARY, fixed BINARY(4), j JSON);
INSERT INTO texts VALUES
    (1, E'''"\\ \n\r\t%_\\% ; -- /* */ é😀' || chr(0) || chr(26), 'ab ', x'00FF275C0A0D1A22', x'01', '{"z": 1.50, "a": [1e400, "\n", null]}'),
    (2, '', '', x'', x'', 'null'), (2, '', '', x'', x'', 'null'),
    (3, 'NULL', NULL, x'C3A9', NULL, '"text"');
INSERT INTO texts (id, b) SELECT 4, unhex(repeat('FE00', 100000));

CREATE TABLE nested (
    a ARRAY(DOUBLE), b ARRAY(BINARY), j ARRAY(JSON), deep ARRAY(ARRAY(STRING)), m MAP(INT, STRING),
    by_bytes MAP(BINARY, ARRAY(BIGINT UNSIGNED)), by_day MAP(DATE, BOOLEAN), pair TUPLE(INT, STRING),
    named TUPLE(at TIMESTAMP, price DECIMAL(38, 10), "odd one" TIME, part FLOAT)
);
INSERT INTO nested VALUES
    (['NaN', '-inf', 0.1, -0.0, NULL], [x'00FF', x'', NULL], ['{"z": 1, "a": 2}', 'null', NULL, '"s"'], [['"\', 'null'], [], NULL],
        {2: 'b', 1: NULL}, {x'FF': [18446744073709551615]}, {'2024-02-29': true}, (1, 'x'),
        ('0001-01-01 00:00:00.000001', 1234567890123456789012345678.0123456789, '23:59:59.5', 0.1)),
    ([], [], [], [], {}, {}, {}, (NULL, NULL), (NULL, NULL, NULL, NULL)),
    (NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);

SET time_zone = 'Europe/Berlin';
CREATE TABLE times (
    id BIGINT AUTO_INCREMENT PRIMARY KEY, day DATE DEFAULT '2024-02-29', slot TIME(3),
    at TIMESTAMP DEFAULT '2024-07-01 12:00:00', seen TIMESTAMP(0) DEFAULT now() ON UPDATE CURRENT_TIMESTAMP,
    n INT DEFAULT (length('é')), note STRING DEFAULT 'a\b' COMMENT 'line', tags ARRAY(INT) DEFAULT [1, 2]
) CLUSTER BY (to_yyyymm(day), length(note));
INSERT INTO times (day, slot, at) VALUES
    ('0001-01-01', '00:00:00', '0001-01-01 00:00:00+00:00'), ('9999-12-31', '23:59:59.999', '9999-12-31 23:59:59.999999+00:00'),
    (NULL, NULL, '2024-10-27 02:30:00+02:00'), (NULL, NULL, '2024-10-27 02:30:00+01:00'), (NULL, NULL, NULL);
UPDATE times SET id = 0 WHERE id = 5;
SET time_zone = 'UTC';

CREATE TABLE "Odd ""name"", `é`; %_" ("select" INT PRIMARY KEY, "a`b c" STRING, v BIGINT) version_column = 'v';
INSERT INTO "Odd ""name"", `é`; %_" VALUES (1, 'x', 7);
CREATE TABLE empty (id INT);
CREATE TABLE endless (id INT) ENGINE = RANDOM;

CREATE VIEW recent AS SELECT id, day, length('é') AS one, 7 / 2 AS half, '*/ \' AS odd FROM times;
CREATE VIEW by_year AS SELECT year(day) AS year, count(*) AS n FROM recent GROUP BY 1;
CREATE MATERIALIZED VIEW all_totals AS SELECT flag, count(*) AS n, max(b) AS most FROM numbers GROUP BY flag;
CREATE SQL SECURITY INVOKER VIEW own AS SELECT * FROM numbers WHERE id < 3;
CREATE TABLE "default".other AS SELECT 1 AS id;
CREATE USER bi IDENTIFIED BY 'word';
GRANT SELECT ON shop.* TO bi;
