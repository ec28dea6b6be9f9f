//! The servers' own functions, as far as we rely on what they do.

/// Their value depends on nothing but their arguments, none of which is a TIMESTAMP.
const PURE: &str = "abs acos adddate addtime ascii asin atan atan2 bin bin_to_uuid bit_count \
    bit_length cast ceil ceiling char char_length character_length coalesce concat concat_ws conv \
    convert cos cot crc32 date date_add date_sub datediff day dayofmonth dayofweek dayofyear \
    degrees elt exp export_set extract field find_in_set floor from_base64 from_days greatest hex \
    hour if ifnull inet6_aton inet6_ntoa inet_aton inet_ntoa insert instr is_ipv4 is_ipv6 is_uuid \
    isnull last_day lcase least left length linestring ln locate log log10 log2 lower lpad ltrim \
    make_set makedate maketime md5 microsecond mid minute mod month nullif nvl nvl2 oct \
    octet_length ord period_add period_diff pi point polygon position pow power quarter quote \
    radians regexp_instr regexp_like regexp_replace regexp_substr repeat replace reverse right \
    round rpad rtrim sec_to_time second sha sha1 sha2 sign sin soundex space sqrt str_to_date \
    strcmp subdate substr substring substring_index subtime tan time time_format time_to_sec \
    timediff timestamp timestampadd timestampdiff to_base64 to_days to_seconds trim truncate ucase \
    unhex upper uuid_to_bin weekday weekofyear year yearweek column_get natural_sort_key \
    lpad_oracle rpad_oracle weight_string";
const PURE_PREFIXES: [&str; 3] = ["json_", "st_", "mbr"];

/// Keywords and types that a parenthesis can follow.
const KEYWORDS: &str = "and or xor not in is like rlike regexp between case when then else div \
    interval of as binary decimal float double datetime nchar varchar from for returning";

/// These change no table, whatever else they do.
const READING: &str = "all any avg bit_and bit_or bit_xor by count curdate curtime \
    current_timestamp database date_format dayname distinct exists format from_unixtime \
    group_concat having index join key last_insert_id max min monthname name_const now on over \
    partition rand row row_number select some sum union unix_timestamp using utc_timestamp uuid \
    value values week where";

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|it| it.eq_ignore_ascii_case(word))
}

/// Whether `word(…)` has the same value in every session.
pub(super) fn is_pure(word: &str) -> bool {
    let lowercase = word.to_ascii_lowercase();
    is_among(PURE, word)
        || is_among(KEYWORDS, word)
        || PURE_PREFIXES.iter().any(|it| lowercase.starts_with(it))
}

/// Whether `word(…)` is surely no call of a stored function, which could write.
pub(super) fn is_built_in(word: &str) -> bool {
    [PURE, KEYWORDS, READING]
        .iter()
        .any(|list| is_among(list, word))
}
