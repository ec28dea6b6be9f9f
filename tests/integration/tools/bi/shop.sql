-- Tables that mean the same to MySQL and to upfuse.
CREATE TABLE kinds (
    id BIGINT NOT NULL AUTO_INCREMENT,
    flag BOOLEAN NOT NULL DEFAULT TRUE,
    tiny TINYINT,
    small SMALLINT UNSIGNED DEFAULT 7,
    medium MEDIUMINT,
    whole INT NOT NULL,
    big BIGINT UNSIGNED,
    single FLOAT,
    twice DOUBLE,
    price DECIMAL(12, 2) DEFAULT 1.50,
    code CHAR(3),
    name VARCHAR(40) NOT NULL DEFAULT 'none' COMMENT 'what it''s called',
    brief MEDIUMTEXT,
    story LONGTEXT,
    hash BINARY(4),
    bytes VARBINARY(9),
    photo LONGBLOB,
    day DATE,
    slot TIME(6),
    second DATETIME(0) DEFAULT CURRENT_TIMESTAMP,
    instant DATETIME(6),
    details JSON,
    PRIMARY KEY (id)
) COMMENT 'one of each';
CREATE TABLE events (at DATETIME(6) NOT NULL, id INT NOT NULL, day DATE, slot TIME(6), seconds BIGINT, price DECIMAL(9, 2), PRIMARY KEY (id, at));
CREATE TABLE loose (note VARCHAR(10));
CREATE VIEW days AS SELECT day, slot FROM events;

INSERT INTO kinds VALUES (1, 1, -128, 65535, 5, 6, 9223372036854775807, 0.5, 0.1, 12.34, 'abc', 'a,b,c', 'brief', 'é😀',
    X'00FF0102', X'FF', X'00', '2024-02-29', '09:30:00.5', '2024-02-29 09:30:01', '2024-02-29 09:30:01.250000',
    '{"n": 12, "x": 1.5, "ok": true, "tag": "a", "at": "2024-01-31T09:30:00.125Z"}');
INSERT INTO kinds (id, whole, second) VALUES (2, 0, NULL);
-- Times throughout twelve years, and every day around each new year, on whichever weekday it falls.
INSERT INTO events
    WITH digits AS (SELECT 0 AS d UNION ALL SELECT 1 UNION ALL SELECT 2 UNION ALL SELECT 3 UNION ALL SELECT 4 UNION ALL SELECT 5
        UNION ALL SELECT 6 UNION ALL SELECT 7 UNION ALL SELECT 8 UNION ALL SELECT 9 UNION ALL SELECT 10 UNION ALL SELECT 11),
    times AS (
        SELECT y.d * 144 + a.d * 12 + b.d AS id,
            TIMESTAMP '2016-12-25 00:00:00' + INTERVAL y.d YEAR + INTERVAL a.d * a.d * 3 DAY + INTERVAL b.d * 83021250000 MICROSECOND AS at
        FROM digits y, digits a, digits b WHERE a.d < 2 OR b.d = y.d)
    SELECT at, id, date(at), time(at), 1500000000 + id * 100003, id / 4 FROM times;
INSERT INTO events VALUES ('2024-12-31 23:59:59.999999', -1, NULL, NULL, NULL, NULL);
