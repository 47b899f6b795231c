//! Names of tables with ranges in them, such as `shop_[0-3].orders_[00-15]`.

const MAX_SHARDS: usize = 4096;

/// Expands a pattern. Numbers are zero-padded to the width of the range's first number.
pub fn shard_names(pattern: &str) -> Result<Vec<String>, String> {
    let (mut names, mut rest) = (vec![String::new()], pattern.trim());
    while let Some((before, after)) = rest.split_once('[') {
        let range = after.split_once(']').and_then(|(range, after)| {
            let (first, last) = range.split_once('-')?;
            let (first, last) = (first.trim(), last.trim());
            Some((first.len(), first.parse::<u32>().ok()?..=last.parse().ok()?, after))
        });
        let (width, range, after) = range
            .filter(|(_, range, _)| !range.is_empty())
            .ok_or("a range of shards is written like `orders_[00-15]`")?;
        if range.size_hint().0.saturating_mul(names.len()) > MAX_SHARDS {
            return Err(format!("a table has at most {MAX_SHARDS} shards"));
        }
        let longer = |name: &String| {
            range
                .clone()
                .map(|number| format!("{name}{before}{number:0width$}"))
                .collect::<Vec<_>>()
        };
        (names, rest) = (names.iter().flat_map(longer).collect(), after);
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}
