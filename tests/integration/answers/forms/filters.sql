-- The first argument is a column and the others are literals, so a scan can prune by them.
$number/tinyint/float {=|<|>=} $int/bigint/double/decimal
$int/decimal/double {=|<=|>} $numeral
$moment {=|<>|<|>=} $moment/datetext
$text/binary {=|<|>=} $text
$time {=|<} $time/datetext
$boolean = $boolean/int
$nonfinite {=|<|>} $nonfinite
$int/decimal/double {IN|NOT IN} ($decimal, $int)
$date {IN|NOT IN} ($timestamp, '2024-01-31 10:00:00', '2024-02-29')
$int/decimal {BETWEEN|NOT BETWEEN} $decimal AND $double
$moment BETWEEN $datetext AND $date
$text {LIKE|NOT LIKE} $pattern
CAST($decimal/double AS SIGNED) {=|<=} $int
CAST($timestamp AS DATE) {=|>} $date/timestamp
{floor|ceil|round|abs}($decimal/double) = $int
year($moment) {=|<} $count + 2022
$int + 1 > $int
$int / 2 = $decimal
