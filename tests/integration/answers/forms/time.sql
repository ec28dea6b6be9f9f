-- Parts
{year|quarter|month|day|dayofmonth|dayofyear|weekofyear|dayname|monthname}($moment/datetext)
{hour|minute|second}($timestamp/time/date)
week($moment)
    follows: duckdb
{week|yearweek}($date, {0|1|2|3|4|5|6|7})
{yearweek|dayofweek|weekday}($moment)
microsecond($timestamp/time)
{to_days|to_seconds}($moment)
    duckdb: -
{isodow|to_day_of_week}($moment)
    mysql: weekday($1) + 1
    duckdb: isodow($1)
to_{year|quarter|month|hour|minute|second}($timestamp)
    mysql, duckdb: @1($1)
to_day_of_{month|year}($moment)
    mysql, duckdb: dayof@1($1)
to_week_of_year($moment)
    mysql, duckdb: weekofyear($1)
to_yyyymm($moment)
    mysql, duckdb: year($1) * 100 + month($1)
to_yyyymmdd($moment)
    mysql, duckdb: year($1) * 10000 + month($1) * 100 + day($1)
to_yyyymmddhh($timestamp)
    duckdb: strftime($1, '%Y%m%d%H')::BIGINT
to_yyyymmddhhmmss($timestamp)
    duckdb: strftime($1, '%Y%m%d%H%M%S')::BIGINT
extract({YEAR|QUARTER|MONTH|WEEK|DAY|DOW|DOY|EPOCH} FROM $moment)
extract({HOUR|MINUTE|SECOND|MICROSECOND} FROM $timestamp/time)
{date_part|datepart}('{year|week|hour|second}', $timestamp)
epoch($moment)
{date|to_date}($moment/datetext)
    mysql: date($1)
    duckdb: CAST($1 AS DATE)
to_time($datetext)
    mysql: CAST($1 AS TIME(6))
    duckdb: CAST($1 AS TIME)

-- Moving a time
$moment {+|-} INTERVAL {1 SECOND|90 MINUTE|1 HOUR|1 DAY|1 WEEK|1 MONTH|1 QUARTER|1 YEAR}
$moment + INTERVAL ($count) {MICROSECOND|HOUR|DAY|MONTH}
$moment + INTERVAL '{2|-1}' {DAY|HOUR}
$moment + INTERVAL '{1 day|1 month 1 day}'
$moment + INTERVAL '36 hours'
    mysql: $1 + INTERVAL 36 HOUR
$timestamp + INTERVAL 1.5 SECOND
    duckdb: $1 + INTERVAL '1.5 seconds'
$datetext + INTERVAL 1 {DAY|HOUR}
$time {+|-} INTERVAL 1 HOUR
INTERVAL 1 DAY + $moment
$moment - INTERVAL dayofmonth($1) - 1 DAY
    duckdb: $1 - to_days(dayofmonth($1) - 1)
{addtime|subtime}($moment/time, $time)
{addtime|subtime|timestamp}($moment, '{1 02:30:00.5|-100:00:00|0:30}')
addtime('01:00:00', '2:30') = TIME '03:30:00'
timestamp($moment/datetext)
timestamp($moment, $time)
period_add({202401|9912|6901}, $count)
$date + to_interval('day', $count)
    mysql, duckdb: $1 + INTERVAL ($2) DAY
$date + INTERVAL '1 12:30' DAY_MINUTE
    duckdb: $1 + INTERVAL '1 day 12:30'
$moment + INTERVAL 1 {HOUR|MONTH} * $count
    mysql: $1 + INTERVAL ($2) @1
$date + $time
$timestamp + ($timestamp - $timestamp)
    wire: -
    foreign: + and - of numbers
    mysql: $1 + INTERVAL timestampdiff(MICROSECOND, $3, $2) MICROSECOND
    duckdb: $1 + to_microseconds(epoch_us($2) - epoch_us($3))
{date_add|adddate}($moment/datetext, INTERVAL 1 {HOUR|DAY|MONTH})
    duckdb: $1 + INTERVAL 1 @2
{date_sub|subdate}($moment, INTERVAL 1 {HOUR|MONTH})
    duckdb: $1 - INTERVAL 1 @2
adddate($moment, $count)
    duckdb: $1 + to_days($2)
{date_add|dateadd|timestampadd}({HOUR|DAY|MONTH}, $count, $moment)
    mysql, duckdb: $2 + INTERVAL ($1) @2
date_sub({HOUR|MONTH}, $count, $moment)
    mysql, duckdb: $2 - INTERVAL ($1) @1
add_{second|minute|hour|day|month|year}s($moment, $count)
    mysql, duckdb: $1 + INTERVAL ($2) @1
subtract_{day|month|year}s($moment, $count)
    mysql, duckdb: $1 - INTERVAL ($2) @1
date_trunc('{year|quarter|month|week|day|hour|minute|second}', $moment)
datetrunc('month', $moment)
to_start_of_{year|quarter|month|day|hour|minute}($timestamp)
    duckdb: date_trunc('@1', $1)
to_monday($moment)
    duckdb: date_trunc('week', $1)
last_day($moment)
date_bin(INTERVAL 15 MINUTE, $timestamp)
    duckdb: time_bucket(INTERVAL 15 MINUTE, $1)

-- Between times
datediff($moment, $moment)
    duckdb: CAST($1 AS DATE) - CAST($2 AS DATE)
date_diff('{year|month|day|hour|second}', $moment, $moment)
date_diff('week', $moment, $moment)
    duckdb: (date_trunc('week', $2)::DATE - date_trunc('week', $1)::DATE) // 7
datediff('day', $moment, $moment)
timestampdiff({YEAR|MONTH|WEEK|DAY|HOUR|SECOND}, $moment, $moment)
    duckdb: date_sub('@1', $1, $2)
timediff($timestamp, $timestamp)
timediff($time, $time)
time_to_sec(timediff($timestamp, addtime($1, '{30|-30}:00:00')))
time_to_sec($time/moment)
time_to_sec('{-1 02:30:00.5|838:59:59}')
sec_to_time($count/decimal)
period_diff({202401|9912}, {6901|198712})

-- Zones
convert_tz($timestamp/datetext, $zone, $zone)
$timestamp AT TIME ZONE '{UTC|Europe/Berlin}'
    duckdb: CAST($1 AS TIMESTAMPTZ) AT TIME ZONE '@1'
timezone('Europe/Berlin', $timestamp)
    duckdb: timezone('Europe/Berlin', CAST($1 AS TIMESTAMPTZ))
to_local_time($timestamp)
    mysql, duckdb: $1
{unix_timestamp|to_unix_timestamp|to_unixtime}($moment)
    mysql: unix_timestamp($1)
    duckdb: floor(epoch(CAST($1 AS TIMESTAMPTZ)))
{from_unixtime|to_timestamp|to_datetime|to_timestamp_seconds}($seconds/decimal)
    mysql: from_unixtime($1)
    duckdb: to_timestamp($1)
to_timestamp_millis($seconds)
    duckdb: to_timestamp($1 / 1e3)
to_timestamp_micros($seconds)
    duckdb: make_timestamptz($1)
to_timestamp_nanos($seconds * 1000)
    duckdb: make_timestamptz($1)
tidb_parse_tso($seconds * 262144000)
    mysql: from_unixtime(nullif(greatest($1, 0), 0))

-- Reading and printing
date_format($moment, '{%Y-%m-%d %H:%i:%s.%f|%a %b %c %D %e %h %i %j %k %l %M %p %r %T %W %w %y %%}')
    duckdb: -
date_format($moment, '%Y-%m-%d %H:%M')
    duckdb: strftime($1, '%Y-%m-%d %H:%M')
    follows: duckdb
mysql_date_format($moment, '%U %u %V %v %X %x %i')
    mysql: date_format($1, '%U %u %V %v %X %x %i')
{strftime|to_char}($moment, '%Y-%m-%d %H:%M:%S %j %a %B')
    duckdb: strftime($1, '%Y-%m-%d %H:%M:%S %j %a %B')
from_unixtime($seconds, '%Y-%m-%d %H:%i:%s')
    duckdb: strftime(to_timestamp($1), '%Y-%m-%d %H:%M:%S')
{str_to_date|mysql_str_to_date}($datetext, '%Y-%m-%d %H:%i:%s')
    mysql: str_to_date($1, '%Y-%m-%d %H:%i:%s')
    duckdb: strptime($1, '%Y-%m-%d %H:%M:%S')
{strptime|str_to_timestamp|to_timestamp}($datetext, '%Y-%m-%d')
    duckdb: strptime($1, '%Y-%m-%d')
to_timestamp($datetext/moment)
    foreign: to_timestamp of seconds
    mysql: CAST($1 AS DATETIME(6))
    duckdb: CAST($1 AS TIMESTAMP)
mysql_str_to_date(concat(yearweek($date, 0), ' {Sunday|Saturday}'), '%X%V %W')
    mysql: str_to_date(concat(yearweek($1, 0), ' @1'), '%X%V %W')
mysql_str_to_date(mysql_date_format($date, '{%x %v %a|%Y %U %w|%Y %u %W}'), '@1')
    mysql: str_to_date(date_format($1, '@1'), '@1')
get_format({DATE|TIME|DATETIME}, '{USA|JIS|ISO|EUR|INTERNAL}')
from_days(730000 + $count)
make_date(2024, $count, $count)
make_time($count, $count, $count)
maketime(1, 2, abs($count) % 60)
makedate(2024, $count)
time_format($time, '%H %h %i %s %f %p')

-- The clock, by what holds whenever it is read
{now|current_timestamp|localtimestamp|sysdate}() > TIMESTAMP '2020-01-01 00:00:00'
    mysql, duckdb: true
{curdate|current_date|today}() = CAST(now() AS DATE)
    mysql, duckdb: true
hour({curtime|current_time}()) = hour(now())
    mysql, duckdb: true
datediff(tomorrow(), yesterday())
    mysql, duckdb: 2
timestampdiff(MINUTE, utc_timestamp(), now())
utc_date() = CAST(utc_timestamp() AS DATE)
hour(utc_time()) = hour(utc_timestamp())
hour(localtime()) = hour(now())
    mysql, duckdb: true
abs(unix_timestamp() - unix_timestamp(now())) < 1
