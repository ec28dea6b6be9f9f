-- Arithmetic
$number {+|-|*|/|%} $number
$tinyint {+|-|*|/|%} $tinyint
$float {+|*|/} $float
$nonfinite {+|*|/} $nonfinite
    foreign: the same on numbers
$number DIV $number
    duckdb: CAST(trunc($1 / $2) AS HUGEINT)
    follows: mysql
{-|+}$number
-$tinyint
$count + $count * $count / 2
$integer {&|<<|>>} $integer
$integer | $integer
$int ^ $int
    duckdb: xor($1, $2)
~$integer
$date {+|-} $count
$date - $date
$text || $text

-- Comparisons
$number {=|<} $number
$any {=|<} $any
$int/double/text/date/boolean {<>|<=|>|>=} $1
$decimal {<>|<=|>|>=} $int
$int/decimal/double {=|<|>=} $numeral
$float {=|<} $double/decimal/int
$moment {=|<|>=|<=} $datetext
$nonfinite {=|<|>=} $nonfinite
$ints {=|<} $ints
$number <=> $number
    duckdb: $1 IS NOT DISTINCT FROM $2
$int IS DISTINCT FROM $decimal
    mysql: NOT $1 <=> $2
$text IS NOT DISTINCT FROM $text
    mysql: $1 <=> $2
$any IS {NULL|NOT NULL}
$boolean/int IS {TRUE|NOT TRUE|FALSE|NOT FALSE|UNKNOWN}
$int {BETWEEN|NOT BETWEEN} $decimal AND $double
$date BETWEEN $timestamp AND $datetext
$text BETWEEN $text AND $text
$number {IN|NOT IN} ($number, 2)
$int {IN|NOT IN} ($int, 1, 3, 4, 5.5, NULL)
$double IN ($double, 0, 3, 4, 5)
$decimal IN ($numeral, '0.994', '2')
$date IN ($timestamp, '2024-02-29 10:00:00', '2023-01-01')
$text IN ($text, 'l', 'a', 'b', 'c')
($size, $size) {=|<>|<|<=|>|>=} ($size, $size)
    follows: mysql
($size, $size) {IN|NOT IN} (($size, 1), (2, $size))
    follows: mysql
($int, $text) = ($decimal, $text)
    follows: mysql

-- Logic
$boolean {AND|OR} $boolean
$int {AND|OR} $decimal
$boolean XOR $boolean
    duckdb: $1 <> $2
NOT $boolean/int/double
NOT $int = $int
$int = $int IS NULL
$int = 2 || $int = 0
    embedded: -
    refusable: naming OR
$boolean && $boolean

-- Choices
CASE WHEN $boolean THEN $number ELSE $number END
CASE WHEN $int/decimal THEN 'yes' ELSE 'no' END
CASE $number WHEN $number THEN 1 ELSE 0 END
CASE WHEN $int <> 0 THEN 10 DIV $1 END
    duckdb: CASE WHEN $1 <> 0 THEN 10 // $1 END
$int <> 0 AND 10 / $1 > 1
$int = 0 OR 10 % $1 > 1
coalesce($any, $any)
coalesce($number, $number)
coalesce($int, 10 / $int)
{ifnull|nvl}($int, $decimal)
    mysql, duckdb: ifnull($1, $2)
nullif($number, $number)
nullif($text, $text)
{greatest|least}($number, $number)
    follows: duckdb
{greatest|least}($text/date/timestamp, $1, NULL)
{greatest|least}($text, $text)
{greatest|least}($moment, $moment)
{if|iff}($boolean, $int, $decimal)
    mysql, duckdb: if($1, $2, $3)
multi_if($boolean, $int, $boolean, 5, 6)
    mysql, duckdb: CASE WHEN $1 THEN $2 WHEN $3 THEN 5 ELSE 6 END
nvl2($text, $int, $decimal)
    mysql, duckdb: CASE WHEN $1 IS NOT NULL THEN $2 ELSE $3 END
{isnull|is_null}($int)
    mysql, duckdb: $1 IS NULL
is_not_null($int)
    mysql, duckdb: $1 IS NOT NULL
to_nullable($int)
    mysql, duckdb: $1
plus($int, $decimal)
    mysql, duckdb: $1 + $2
multiply($int, $decimal)
    mysql, duckdb: $1 * $2

-- These describe a session, a file or a type of Arrow's, so only their errors are judged.
{database|current_database|current_schema|schema|version|input_file_name|file_row_index}()
    mysql, duckdb: -
{typeof|arrow_typeof|arrow_field|arrow_metadata|union_tag}($int)
    mysql, duckdb: -
{union_extract|with_metadata}($int, 'a', 'b')
    mysql, duckdb: -
getvariable('unset')
    mysql, duckdb: -
sleep(0)
    duckdb: 0
