-- Statements of the kinds that Metabase's MySQL driver builds, one a line.
-- Both servers must give the same rows, or after `columns:` the same headings.

-- Connecting, and the sync
SELECT 1
SELECT DATABASE()
SHOW TABLES
columns: SHOW VARIABLES LIKE 'partial_revokes'
columns: SELECT @@GLOBAL.time_zone AS global_tz, @@system_time_zone AS system_tz
SELECT time_format(timediff(now(), convert_tz(now(), '+00:00', '+00:00')), '%H:%i') AS 'offset'
SELECT time_format(timediff(now(), convert_tz(now(), '+05:30', '+00:00')), '%H:%i') AS 'offset'
columns: SELECT time_format(timediff(now(), convert_tz(now(), @@GLOBAL.time_zone, '+00:00')), '%H:%i') AS 'offset'
SELECT TRUE AS `_` FROM `events` WHERE 1 <> 1 LIMIT 0
SELECT `c`.`column_name` AS `name`, `c`.`ordinal_position` - 1 AS `position`, NULL AS `schema`, `c`.`table_name` AS `table`, IF(`column_type` = 'tinyint(1)', 'BIT', UPPER(`c`.`data_type`)) AS `type`, `c`.`extra` = 'auto_increment' AS `counts`, ((`column_default` IS NULL) OR (LOWER(`column_default`) = 'null')) AND (`is_nullable` = 'NO') AND NOT (`c`.`extra` = 'auto_increment') AS `required`, `c`.`column_key` = 'PRI' AS `pk?`, `is_nullable` = 'YES' AS `nullable`, IF(LOWER(`column_default`) = 'null', NULL, `column_default`) AS `default`, (`generation_expression` IS NOT NULL) AND (`generation_expression` <> '') AS `generated`, NULLIF(`c`.`column_comment`, '') AS `comment` FROM `information_schema`.`columns` AS `c` WHERE c.table_schema not in ('information_schema', 'mysql') AND (`c`.`table_schema` = 'shop') AND (LOWER(`c`.`table_name`) IN ('kinds', 'events', 'days')) ORDER BY `c`.`table_name` ASC, `c`.`ordinal_position` ASC
SELECT `a`.`referenced_table_name` AS `parent`, `a`.`column_name` AS `child` FROM `information_schema`.`key_column_usage` AS `a` INNER JOIN `information_schema`.`table_constraints` AS `b` USING (`constraint_schema`, `constraint_name`, `table_name`) WHERE (`b`.`constraint_type` = 'FOREIGN KEY') AND (`a`.`referenced_table_schema` IS NOT NULL) AND (`a`.`table_name` IN ('kinds')) ORDER BY `a`.`table_name` ASC
SELECT `source`.`part` AS `part` FROM (SELECT SUBSTRING(`kinds`.`story`, 1, 1234) AS `part`, `id` FROM `kinds`) AS `source` ORDER BY `id` LIMIT 10000
SELECT `details` FROM `kinds` WHERE LENGTH(CAST(`details` AS char)) < 50000 ORDER BY `id` DESC LIMIT 500

-- Each grain, of a DATETIME and of a DATE. `{t}` stands for `at` and for `day`.
SELECT STR_TO_DATE(DATE_FORMAT(CAST({t} AS datetime), '%Y-%m-%d %H:%i'), '%Y-%m-%d %H:%i') AS `t`, COUNT(*) AS `count` FROM `events` GROUP BY STR_TO_DATE(DATE_FORMAT(CAST({t} AS datetime), '%Y-%m-%d %H:%i'), '%Y-%m-%d %H:%i') ORDER BY STR_TO_DATE(DATE_FORMAT(CAST({t} AS datetime), '%Y-%m-%d %H:%i'), '%Y-%m-%d %H:%i') ASC
SELECT STR_TO_DATE(DATE_FORMAT(CAST({t} AS datetime), '%Y-%m-%d %H'), '%Y-%m-%d %H') AS t, COUNT(*) FROM events GROUP BY t ORDER BY t
SELECT CAST(DATE({t}) AS datetime) AS t, SUM(price) FROM events GROUP BY t ORDER BY t
SELECT CAST(STR_TO_DATE(CONCAT(YEARWEEK({t}), ' Sunday'), '%X%V %W') AS datetime) AS t, COUNT(*) FROM events GROUP BY t ORDER BY t
SELECT CAST(DATE_ADD(STR_TO_DATE(CONCAT(YEARWEEK(DATE_ADD({t}, INTERVAL -1 day)), ' Sunday'), '%X%V %W'), INTERVAL 1 day) AS date) AS t, COUNT(*) FROM events GROUP BY t ORDER BY t
SELECT CAST(STR_TO_DATE(CONCAT(DATE_FORMAT({t}, '%Y-%m'), '-01'), '%Y-%m-%d') AS datetime) AS t, COUNT(*) FROM events GROUP BY t ORDER BY t
SELECT CAST(STR_TO_DATE(CONCAT(YEAR({t}), '-', (QUARTER({t}) * 3) - 2, '-01'), '%Y-%m-%d') AS datetime) AS t, COUNT(*) FROM events GROUP BY t ORDER BY t
SELECT CAST(MAKEDATE(YEAR({t}), 1) AS datetime) AS t, COUNT(*) FROM events GROUP BY t ORDER BY t
SELECT MINUTE({t}), HOUR({t}), DAYOFMONTH({t}), DAYOFYEAR({t}), MONTH({t}), QUARTER({t}), YEAR({t}), WEEK({t}, 3), WEEK({t}, 6) FROM events ORDER BY id
SELECT DAYOFWEEK({t}), COALESCE(NULLIF(((DAYOFWEEK({t}) + 6) % 7), 0), 7) FROM events ORDER BY id
SELECT CEIL(DAYOFYEAR(STR_TO_DATE(CONCAT(YEARWEEK({t}), ' Sunday'), '%X%V %W')) / 7.0) FROM events ORDER BY id

-- Grains of a TIME, and of seconds since 1970
SELECT STR_TO_DATE(DATE_FORMAT(CAST(slot AS datetime), '%H:%i'), '%H:%i') AS t, COUNT(*) FROM events GROUP BY t ORDER BY t
SELECT STR_TO_DATE(DATE_FORMAT(CAST(slot AS datetime), '%H'), '%H') AS t, COUNT(*) FROM events GROUP BY t ORDER BY t
SELECT CAST(MAKEDATE(YEAR(FROM_UNIXTIME(seconds)), 1) AS datetime) AS t, COUNT(*) FROM events GROUP BY t ORDER BY t

-- Filters and expressions
SELECT COUNT(*) FROM events WHERE {t} >= DATE(DATE_ADD(NOW(6), INTERVAL -300 year)) AND {t} < DATE_ADD(timestamp '2020-01-01 00:00:00.000', INTERVAL 1 quarter)
SELECT COUNT(*) FROM events WHERE {t} >= convert_tz('2020-01-01 00:00:00.000', '-08:00', '+00:00') AND {t} < date '2024-01-01'
SELECT TIMESTAMPDIFF(quarter, DATE({t}), DATE('2024-05-05')), TIMESTAMPDIFF(week, DATE({t}), DATE('2024-05-05')), DATEDIFF('2024-05-05', {t}), TIMESTAMPDIFF(minute, {t}, '2024-05-05 10:00:00') FROM events ORDER BY id
SELECT CONVERT_TZ({t}, '+00:00', '+09:00') FROM events ORDER BY id
SELECT FLOOR((price - 0.0) / 50.0) * 50.0 + 0.0 AS bin, COUNT(DISTINCT day), SUM(CASE WHEN id > 9 THEN 1 ELSE 0.0 END) FROM events GROUP BY bin ORDER BY bin
SELECT id, SUM(SUM(price)) OVER (ORDER BY id ASC ROWS UNBOUNDED PRECEDING) FROM events GROUP BY id ORDER BY id
SELECT SUBSTRING_INDEX(SUBSTRING_INDEX(name, ',', 2), ',', -1), CHAR_LENGTH(story), REGEXP_SUBSTR(name, '[b-z]+'), LOWER(name) LIKE '%b%' FROM kinds ORDER BY id
SELECT CONVERT(JSON_UNQUOTE(JSON_EXTRACT(details, '$."n"')), UNSIGNED), JSON_UNQUOTE(JSON_EXTRACT(details, '$."x"')) + 0.0, JSON_UNQUOTE(JSON_EXTRACT(details, '$."ok"')), CONVERT(JSON_UNQUOTE(JSON_EXTRACT(details, '$."tag"')), CHAR) FROM kinds ORDER BY id
SELECT CONVERT(STR_TO_DATE(JSON_UNQUOTE(JSON_EXTRACT(details, '$."at"')), '%Y-%m-%dT%T.%fZ'), DATETIME), CONVERT('20240131093000', DATETIME) FROM kinds ORDER BY id
SET @@session.time_zone = '+09:00'
