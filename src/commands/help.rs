//! Lists the commands under headings in `--help`.

use std::fmt::Write as _;

use clap::Command;

const GROUPS: [(&str, &str); 7] = [
    ("Develop", "demo init validate plan test run schema completions"),
    ("Forecast", "forecast explain what-if risks slas backtest"),
    ("Inspect", "status workflows runs instances attempts why logs grep result"),
    ("Operate", "trigger pause resume kill mark clear backfill backfills boost alerts"),
    ("Release", "publish releases rollback"),
    ("Access", "login whoami users tokens audit"),
    ("Administer", "serve worker workers migrate backup import export dashboards"),
];

pub fn with_groups(commands: Command) -> Command {
    let style = commands.get_styles().get_header();
    let mut text = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for (heading, names) in GROUPS {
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
    use clap::CommandFactory as _;

    #[test]
    fn help_lists_each_command_once() {
        let mut root = super::with_groups(crate::Arguments::command());
        let help = root.render_help().to_string();
        let visible = root.get_subcommands().filter(|command| !command.is_hide_set());
        for name in visible.map(|command| command.get_name()).filter(|&name| name != "help") {
            assert_eq!(help.matches(&format!("\n  {name} ")).count(), 1, "{name} in {help}");
        }
    }
}
