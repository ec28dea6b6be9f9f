{abs|sign|ceil|ceiling|floor|round}($number/tinyint/float/nonfinite)
trunc($number)
    mysql: truncate($1, 0)
round($number, $count)
{trunc|truncate}($number, $count)
    mysql: truncate($1, $2)
    duckdb: trunc($1, $2)
signum($number)
    mysql, duckdb: sign($1)
{mod|modulo}($int/decimal, $count)
    mysql, duckdb: mod($1, $2)
intdiv($int, $int)
    mysql: $1 DIV $2
    duckdb: $1 // $2
{sqrt|exp|ln|log2|log10|degrees|radians}($small/int/decimal)
log($small/int/decimal)
    follows: duckdb
log($small/int/decimal, $small/decimal)
{pow|power}($small/int/decimal, $small/count/decimal)
{sin|cos|tan|cot|asin|acos|atan}($small/count)
{sinh|cosh|tanh|asinh|acosh|atanh|cbrt}($small)
{sqrt|exp|ln}($nonfinite)
atan2($small, $small)
pi() * 1e0
factorial($count)
{gcd|lcm}($bigint, $int)
{isnan|is_nan}($nonfinite/int)
    duckdb: isnan($1)
iszero($double)
    mysql, duckdb: $1 = 0
nanvl($nonfinite, $small)
    duckdb: CASE WHEN isnan($1) THEN $2 ELSE $1 END
{rand|random}() BETWEEN 0 AND 1
    mysql, duckdb: true
