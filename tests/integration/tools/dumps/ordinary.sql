-- A schema such as an application has, with the default character set and collation.
CREATE TABLE customers (
    id INT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY,
    email VARCHAR(80) NOT NULL,
    name VARCHAR(40) CHARACTER SET latin1 COMMENT 'as it''s written',
    code CHAR(4) COLLATE utf8mb4_bin DEFAULT 'none',
    tier ENUM('free', 'it''s paid', 'staff') NOT NULL DEFAULT 'free',
    topics SET('news', 'offers', 'bills'),
    is_active TINYINT(1) NOT NULL DEFAULT 1,
    flags BIT(10) DEFAULT b'101',
    is_known BIT(1) NOT NULL DEFAULT b'0',
    born YEAR,
    notes TEXT,
    photo BLOB,
    token BINARY(4),
    settings JSON,
    created TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
    changed DATETIME(3) DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3),
    UNIQUE KEY by_email (email),
    KEY by_name (name(10), tier DESC) USING BTREE COMMENT 'for the search',
    FULLTEXT KEY by_notes (notes)
) AUTO_INCREMENT = 100 COMMENT 'who buys' ROW_FORMAT = DYNAMIC STATS_PERSISTENT = 1;

CREATE TABLE orders (
    id BIGINT NOT NULL AUTO_INCREMENT,
    customer INT UNSIGNED NOT NULL,
    price DECIMAL(12, 2) UNSIGNED NOT NULL DEFAULT 0,
    quantity SMALLINT(5) UNSIGNED ZEROFILL NOT NULL,
    weight DOUBLE,
    ratio FLOAT(7, 3),
    day DATE,
    slot TIME,
    PRIMARY KEY (id) USING BTREE,
    CONSTRAINT of_customer FOREIGN KEY (customer) REFERENCES customers (id) ON DELETE CASCADE ON UPDATE RESTRICT,
    CONSTRAINT is_positive CHECK (quantity > 0)
);

CREATE TABLE visits (
    day DATE NOT NULL,
    page VARCHAR(40) NOT NULL,
    hits MEDIUMINT,
    PRIMARY KEY (day, page)
) PARTITION BY RANGE (year(day)) (PARTITION old VALUES LESS THAN (2024), PARTITION new VALUES LESS THAN MAXVALUE);

CREATE TABLE log (line TINYTEXT) ENGINE = MyISAM DEFAULT CHARSET = latin1;

SET sql_mode = CONCAT(@@sql_mode, ',NO_AUTO_VALUE_ON_ZERO');
INSERT INTO customers VALUES
    (0, 'zero@example.com', NULL, NULL, 'staff', NULL, 0, NULL, 0, NULL, NULL, NULL, NULL, NULL, '2001-02-03 04:05:06', NULL),
    (1, 'a@example.com', 'Zoë', 'ab', 'it''s paid', 'news,bills', 1, b'1000100111', 1, 1984, 'a\nb\\ "c" 😀; -- /*', X'00FF275C0A1A',
        X'01', '{"a": [1, 2.5, "é\\n"], "b": null}', '2024-03-31 01:30:00', '2024-10-27 02:30:00.125'),
    (7, 'b@example.com', '', 'none', 'free', '', 1, b'110001', 0, 2155, '', '', 'abcd', '"x"', '2038-01-19 03:14:07', '9999-12-31 23:59:59.999');
INSERT INTO orders VALUES
    (1, 1, 9999999999.99, 3, 1.7976931348623157e308, 1.125, '2024-02-29', '23:59:59'),
    (2, 1, 0.01, 65535, 0.1, NULL, '1000-01-01', '00:00:00'),
    (5, 7, 12.5, 1, 5e-324, -2.5, NULL, NULL);
INSERT INTO visits VALUES ('2023-12-31', '/', -8388608), ('2024-01-01', '/a', 8388607);
INSERT INTO log VALUES ('é'), ('é'), (NULL);

CREATE VIEW spending AS
    SELECT c.id, c.email, sum(o.price) AS spent, count(*) AS orders, max(o.day) + INTERVAL 1 DAY AS due
    FROM customers c JOIN orders o ON o.customer = c.id
    WHERE c.tier <> 'staff' AND o.price > 0
    GROUP BY c.id, c.email;
CREATE ALGORITHM = MERGE SQL SECURITY INVOKER VIEW big (who, amount) AS
    SELECT concat(email, '!'), cast(spent AS CHAR) FROM spending WHERE spent > 100;
CREATE VIEW idle AS
    SELECT c.id, if(c.is_active, 'yes', 'no') AS active, json_unquote(json_extract(c.settings, '$.a[0]')) AS first
    FROM customers c LEFT JOIN orders o ON o.customer = c.id
    WHERE o.id IS NULL OR c.id IN (SELECT customer FROM orders WHERE NOT price BETWEEN 1 AND 20);
CREATE VIEW pages AS SELECT * FROM visits WHERE hits > 0 WITH CHECK OPTION;
