json_extract($document, $path)
get_path($document, $path)
    mysql, duckdb: json_extract($1, $2)
{json_extract_string|json_extract_path_text}($document, $path)
    mysql: json_unquote(json_extract($1, $2))
    duckdb: json_extract_string($1, $2)
json_unquote(json_extract($document, $path))
    duckdb: json_extract_string($1, $2)
json_unquote($jsontext)
$document {->|->>} '{$.a|$.s|$.b[1]|$.n|$.c|$[1]}'
    mysql: $1 @1 '@2'
($document {->|->>} '{a|s}')
    mysql: -
{get|json_get}($document, 'a')
    duckdb: $1 -> 'a'
json_get_text($document, 's')
    duckdb: $1 ->> 's'
(($document)['b'][0])
    mysql: json_extract($1, '$.b[0]')
    duckdb: $1 -> '$.b[0]'
json_extract($document, '$.a') {=|<|>} $int/decimal/numeral
json_extract($document, '$.s') {=|<>} '{x|2}'
json_extract($document, '$.a') {+|*} $int
json_extract($document, '$.a') IN (1, 10)
json_extract($document, '$.n') IS NULL
$json {=|<} $json
    follows: mysql
CAST(json_extract($document, '$.a') AS {DOUBLE|DECIMAL(20, 1)})
json_valid($jsontext)
parse_json($jsontext)
    mysql, duckdb: CAST($1 AS JSON)
try_parse_json($jsontext)
    duckdb: TRY_CAST($1 AS JSON)
to_json($int/decimal/double/boolean/text/date/timestamp/json/ints/map)
json_object('k', $int/decimal/double/text/date/json)
json_object($part, 1)
json_typeof($json)
    mysql: CASE WHEN json_type($1) IN ('INTEGER', 'DOUBLE') THEN 'number' ELSE lower(json_type($1)) END
json_array_length($document)
    mysql: CASE WHEN json_type($1) = 'ARRAY' THEN json_length($1) END
json_array($int/text/json, 1)
json_quote($text)
json_length($document)
json_keys($document)
json_type($json)
    follows: duckdb
json_contains($document, '{1|"x"}')
    follows: mysql
array_length(json_array_items(json_array($json, 1)))
    mysql: json_length(json_array($1, 1))
    duckdb: json_array_length(json_array($1, 1))
