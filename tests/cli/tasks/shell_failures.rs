//! A `shell` script stops at unhandled failures only.

use landfall_model::state::AttemptStatus;

use super::Worker;

#[tokio::test]
async fn a_script_stops_at_a_failure_wherever_it_is() {
    let mut worker = Worker::open().await;
    for failing in [
        "FAIL",
        "FAIL | gzip > dump.gz",
        "echo a | FAIL | cat",
        "yes | FAIL",
        "FAIL |\n  # why\n  cat",
        "FAIL | head -1",
        "sh -c 'echo a; echo b; exit 3' | head -1 > /dev/null",
        "{ seq 500000; FAIL; } | sort | head -1 > /dev/null",
        "{ FAIL; echo reached; } | cat",
        "echo a | while read -r line; do FAIL; echo reached; done",
        "cat <<EOF | FAIL | cat\nit's | text\nEOF",
        "( FAIL; echo reached )",
        "f() { FAIL | cat; echo reached; }; f",
        "x=$(FAIL; echo reached)",
        "x=$(FAIL | cat)",
        "x=\"$(FAIL)-$(true)\"",
        "echo \"reached $(FAIL | wc -l)\"",
        "echo reached `FAIL`",
        "echo reached $(( $(FAIL) + 1 ))",
        "export X=$(FAIL)",
        "f() { local x=$(FAIL); echo reached; }; f",
        "X=$(FAIL) echo reached",
        "for name in $(FAIL); do :; done",
        "case $(FAIL) in *) echo reached;; esac",
        "cat <<EOF\nreached $(FAIL)\nEOF",
        "FAIL && echo reached",
        "[ -d . ] && FAIL && echo reached",
        "FAIL & true &\nwait",
        "if true; then FAIL | cat; fi",
        "exec 7>lock 6>other; FAIL | cat",
        "FAIL; echo reached $?",
        "FAIL | cat || exit $?",
        "load() {\n FAIL\n echo reached\n}\nload || exit $?",
        "f() { if true; then FAIL; fi; echo reached; }; g() { f; echo reached; }; g || exit 3",
        "(cd /; FAIL; echo reached) || exit 3",
        "x=$(FAIL; echo reached) || exit 3",
        "set -euo pipefail\nFAIL | cat",
    ] {
        let script =
            format!("echo first\n{failing}\necho reached").replace("FAIL", "sh -c 'exit 3'");
        let finished = worker.run(worker.shell(&script)).await;
        assert_eq!((finished.ended.exit_status, &*finished.log), (Some(3), "first\n"), "{failing}");
    }
}

#[tokio::test]
async fn a_script_goes_on_after_a_closed_pipe_and_after_a_failure_that_it_handles() {
    let mut worker = Worker::open().await;
    for (script, expected) in [
        ("yes | head -1", "y"),
        ("seq 900000 | cat | head -2 | tail -1", "2"),
        ("x=$(yes | head -1); echo $x \"$(yes | head -1)\"", "y y"),
        ("f() { yes \"$1\" | head -1; }; f a && (f b)", "a\nb"),
        ("while :; do echo a; done | head -1", "a"),
        ("{ yes | cat; } | head -1", "y"),
        ("if yes | grep -q y; then echo found; fi", "found"),
        ("python3 -c 'while True: print(1)' 2>/dev/null | head -1", "1"),
        ("echo a | grep b | wc -l; echo $(grep -c b /dev/null)", "0\n0"),
        ("false || echo handled", "handled"),
        ("f() { [ -f none ] && echo no; set +e; false; echo $?; }; f || echo no", "1"),
        ("has() { [ -f \"$1\" ]; }; if has none; then echo no; else echo handled; fi", "handled"),
        ("echo a > a; diff a /dev/null | wc -l", "2"),
        ("false | cat || echo handled $? | cat", "handled 1"),
        ("false || echo \"$(echo status) $?\"", "status 1"),
        ("if false | cat; then echo no; else echo handled; fi", "handled"),
        ("! false | cat; echo $?", "0"),
        ("set +e; false; false | cat; echo $? $(false)", "1"),
        ("false\nif [ $? -ne 0 ]; then echo handled; fi", "handled"),
        ("sh -c 'exit 3' | cat\nstatus=$?; echo $status", "3"),
        ("x=$(false) || echo handled", "handled"),
        ("[ -f none ] && echo no; echo a $([ -f none ] && echo no)", "a"),
        ("for n in 1 2; do [ $n = 1 ] && echo $n; done | cat", "1"),
        ("for n in 1 2; do ls none 2>/dev/null && break; echo $n; done", "1\n2"),
        ("[ -z \"$(ls none 2>/dev/null)\" ]; echo empty", "empty"),
        ("false & wait $! || echo handled; wait", "handled"),
        ("true & (true & wait); wait; echo waited", "waited"),
        ("#!/bin/sh\nfalse; false | cat; echo own", "own"),
    ] {
        let finished = worker.run(worker.shell(&format!("{script}\necho after"))).await;
        let expected = (AttemptStatus::Success, format!("{expected}\nafter\n"));
        assert_eq!((finished.ended.outcome, finished.log), expected, "{script}");
    }
}

#[tokio::test]
async fn a_script_in_which_nothing_fails_does_what_the_plain_shell_does() {
    let mut worker = Worker::open().await;
    let long = "echo a | cat\n".repeat(600) + "cat";
    for script in [
        r#"echo 'a | b' "c | $(echo "d)" | tr d e)" \| `echo \`echo f\` | cat` # g | h"#,
        "case a in (b|a) echo x | cat;; c) ;; *) echo y\nesac | cat",
        "x=$(case a in a) echo b | cat;; esac); echo ${x:-$(echo no >&2)} ${y:-\"$(echo c)\"}",
        "cat <<A <<-'B' | tr a b &&\n$(echo a)\nA\n\ta $(no) `no`\n\tB\n echo c",
        "x=$(cat <<EOF | tr a b\na )\nEOF\n); echo \"$x\" $(cat <<EOF\nc\nEOF\n)",
        "while read -r a; do echo $a; done <<EOF | cat\n$(seq 2 | tac)\nEOF",
        "seq 2 > list; for n in $(cat); do echo $n; done < list",
        "a=1 b=$(echo $a) c=$(echo 3); echo $a$b$c $(( (1 | 2) + $(echo 4) ))",
        "set -u -- 'a b' c; IFS=:; printf '%s\\n' \"$@\" | cat; echo $# $(echo 1:2)",
        "f()\n{\n echo \"$1\" | cat\n} 2>&1\ng() ( echo b )\nf a; g|cat;{ echo c;}|cat",
        "if { true; } then (echo a) fi; { echo b & wait; } >| out; cat out",
        "echo a \\\n b | \\\n cat; { echo e >&2; } 2>&1 | cat; exec 3>&1; echo f >&3 | cat",
        "trap 'echo bye' EXIT; echo a | cat; cd / && x=$(pwd) && echo $x",
        "until true; do :; done; for a do :; done; echo a#b $$ > /dev/null & wait\necho 数据 | cat",
        "echo a | cat\nno_such_program 2>&1 | cut -d: -f2- || true",
        &long,
    ] {
        let plain = std::process::Command::new("/bin/sh")
            .args(["-c", script])
            .current_dir(worker.sandbox.path(""))
            .output()
            .unwrap();
        // The last line proves that the script was parsed and rewritten, not run unchanged.
        let checked = format!("{script}\nsh -c 'exit 3' | cat");
        let finished = worker.fail(worker.shell(&checked), "status 3").await;
        assert_eq!(finished.log, String::from_utf8(plain.stdout).unwrap(), "{script}");
    }
}
