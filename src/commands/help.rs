//! Lists the commands under headings in `--help`.

use std::fmt::Write as _;

use clap::Command;

pub fn with_groups(commands: Command, groups: &[(&str, &str)]) -> Command {
    let style = commands.get_styles().get_header();
    let mut text = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for (heading, names) in groups {
        let _ = writeln!(text, "\n{style}{heading}:{style:#}");
        for command in names.split(' ').filter_map(|name| commands.find_subcommand(name)) {
            let about = command.get_about().unwrap_or_default();
            let _ = writeln!(text, "  {:<12} {about}", command.get_name());
        }
    }
    let _ = write!(text, "\n{style}Options:{style:#}\n{{options}}");
    commands.help_template(text)
}

#[cfg(test)]
mod tests {
    #[test]
    fn help_lists_each_command_once() {
        let mut root = crate::Arguments::with_grouped_help();
        let help = root.render_help().to_string();
        let visible = root.get_subcommands().filter(|command| !command.is_hide_set());
        for name in visible.map(|command| command.get_name()).filter(|&name| name != "help") {
            assert_eq!(help.matches(&format!("\n  {name} ")).count(), 1, "{name} in {help}");
        }
    }
}
