($list)[$count]
{array|list}_{element|extract}($list, $count)
    duckdb: list_extract($1, $2)
{array|list}_slice($ints, $count, $count)
{make_array|make_list}($number, 2)
    duckdb: [$1, 2]
[$text, $text]
{array|list}_{append|push_back}($ints, $int)
    duckdb: list_append($1, $2)
{array|list}_{prepend|push_front}($int, $ints)
    duckdb: list_prepend($1, $2)
{array|list}_{cat|concat|has_all|has_any}($ints, $ints)
arrays_overlap($ints, $ints)
    duckdb: list_has_any($1, $2)
$ints || $ints
    mysql: -
{array|list}_{has|contains|position|indexof}($ints, $int/decimal)
array_contains($words, $part)
$int = ANY($ints)
{array|list}_positions($ints, $int)
    duckdb: list_filter(range(1, len($1) + 1), lambda i: $1[i] IS NOT DISTINCT FROM $2)
{array|list}_{length|reverse|sort}($list)
    duckdb: array_@2($1)
{array|list}_pop_{front|back}($ints)
    duckdb: array_pop_@2($1)
{array|list}_{max|sum|avg|product|any_value}($ints/vector)
    duckdb: list_@2($1)
array_min($list)
    duckdb: list_min($1)
{cardinality|len|length}($ints)
    duckdb: len($1)
{empty|array_empty|list_empty}($ints)
    duckdb: len($1) = 0
{array|list}_ndims($ints)
    duckdb: CASE WHEN $1 IS NOT NULL THEN 1 END
{array|list}_dims($ints)
    duckdb: CASE WHEN len($1) > 0 THEN [len($1)] END
{array|list}_compact($ints)
    duckdb: list_filter($1, lambda x: x IS NOT NULL)
array_sort({array|list}_distinct($ints))
    duckdb: list_sort(list_distinct($1))
array_sort({array|list}_intersect($ints, $ints))
    duckdb: list_sort(list_intersect($1, $2))
array_sort(array_compact({array|list}_union($ints, $ints)))
    duckdb: CASE WHEN $1 IS NOT NULL AND $2 IS NOT NULL THEN list_sort(list_distinct($1 || $2)) END
array_sort(array_compact({array|list}_except($ints, $ints)))
    duckdb: CASE WHEN $2 IS NOT NULL THEN list_sort(list_distinct(list_filter($1, lambda x: x NOT IN list_distinct($2)))) END
{array|list}_remove_all($ints, 2)
    duckdb: list_filter($1, lambda x: x IS DISTINCT FROM 2)
{array_remove($ints, 2)|list_remove($ints, 2)|array_remove_n($ints, 2, 1)|list_remove_n($ints, 2, 1)}
    duckdb: list_filter($1, lambda x, i: i IS DISTINCT FROM list_position($1, 2))
{array|list}_replace_all($ints, 2, 5)
    duckdb: list_transform($1, lambda x: if(x = 2, 5, x))
{array|list}_{replace($ints, 2, 5)|replace_n($ints, 2, 5, 1)}
    duckdb: list_transform($1, lambda x, i: if(i = list_position($1, 2), 5, x))
{array|list}_repeat($int, $size)
    duckdb: list_transform(range($2), lambda i: $1)
{array|list}_resize($ints, $size)
{array|list}_{to_string|join}($list, '{-|}')
    duckdb: array_to_string($1, '@3')
flatten($lists)
{range|generate_series}($size, $size)
{range|generate_series}(0, $size, $size)
{arrays_zip|list_zip}($ints, $words)[1]['1']
    duckdb: $1[1]
{array|list}_distance($vector, $vector)
    duckdb: list_distance($1, $2)
{inner_product|dot_product}($vector, $vector)
    duckdb: list_inner_product($1, $2)
round(cosine_distance($vector, $vector), 9)
    duckdb: round(list_cosine_distance($1, $2), 9)
{array|list}_add($vector, $vector)
    duckdb: CASE WHEN len($1) = len($2) THEN list_transform($1, lambda x, i: x + $2[i]) END
{array|list}_subtract($vector, $vector)
    duckdb: CASE WHEN len($1) = len($2) THEN list_transform($1, lambda x, i: x - $2[i]) END
{array|list}_scale($vector, 2)
    duckdb: list_transform($1, lambda x: x * 2)
{array|list}_normalize($vector)
    duckdb: list_transform($1, lambda x: x / sqrt(list_inner_product($1, $1)))

-- Maps and tuples
($map)[$part]
{map_extract|element_at}($map, $part)
{map_keys|map_values|map_entries|cardinality}($map)
map_size($map)
    duckdb: cardinality($1)
map(['k'], [$int])
named_struct('x', $int, 'y', $text)
    duckdb: struct_pack(x := $1, y := $2)
get_field(named_struct('x', $int), 'x')
    duckdb: $1
{struct|row|tuple}($int, $text) IS NULL
    mysql: -
    duckdb: row($1, $2) IS NULL
