//! Text that a spreadsheet would run when it opens a CSV file.

/// Whether a cell with this text is a formula. Numbers, phone numbers, handles and rows of dashes
/// start with the same signs, but name no cell and call nothing.
pub(super) fn is_formula(text: &str) -> bool {
    // Spreadsheets pass over leading spaces, tabs and line breaks.
    let mut characters = text.trim().chars();
    let (sign, rest) = (characters.next(), characters.as_str());
    let is_rule = || rest.chars().all(|next| Some(next) == sign);
    match sign {
        Some('=' | '＝') => !is_rule(),
        Some('+' | '＋') => !(is_rule() || is_amount(rest) || is_phone_number(rest)),
        Some('-' | '－') => !(is_rule() || is_amount(rest)),
        Some('@' | '＠') => rest.contains(['(', '（', '|', '=', '+', '&']),
        _ => false,
    }
}

/// Digits with their separators and a sign of currency or percent, or a float as programs print it.
fn is_amount(text: &str) -> bool {
    let belongs =
        |next: char| next.is_ascii_digit() || next.is_whitespace() || ".,'%$£¥€".contains(next);
    text.chars().all(belongs) || !text.starts_with(['+', '-']) && text.parse::<f64>().is_ok()
}

/// What follows the plus in `+1 (555) 010-4477 x12`.
fn is_phone_number(text: &str) -> bool {
    const MIN_DIGITS: usize = 6;
    let parts = ["ext.", "ext", "x"]
        .iter()
        .find_map(|mark| text.split_once(mark));
    let (number, extension) = parts.unwrap_or((text, ""));
    let belongs =
        |next: char| next.is_ascii_digit() || next.is_whitespace() || "()-./".contains(next);
    number.chars().all(belongs)
        && number.bytes().filter(u8::is_ascii_digit).count() >= MIN_DIGITS
        && extension.trim().bytes().all(|byte| byte.is_ascii_digit())
}
