# The functions that a rewritten script calls. They are joined into its first line, so that the
# shell's messages keep the author's line numbers: end every command with `;`.
# REPORT_FD and STDOUT_FD become two file descriptors that the script does not use.

_landfall_status() { return "$1"; };

# Runs a pipeline whose commands report on REPORT_FD, and returns the status of one that failed.
# A `write_error` that is reported after `closed` was caused by the closed pipe.
_landfall_pipe() {
    { _landfall_report=$("$@" REPORT_FD>&1); } STDOUT_FD>&1;
    case $_landfall_report in
    *last=*) _landfall_report=${_landfall_report#*last=};;
    *failed=*) _landfall_report=${_landfall_report#*failed=};;
    *) _landfall_report="${_landfall_report%%closed*}write_error=0,";
        _landfall_report=${_landfall_report#*write_error=};;
    esac;
    return "${_landfall_report%%,*}";
};

# Takes the status of a pipeline's command, and its role. 141 is SIGPIPE. Programs that ignore that
# signal exit with a status of their own: Python with 1 or 120, curl with 23, others with EPIPE's 32.
_landfall_report() {
    case $2:$1 in
    *:0) ;;
    last:*) echo "last=$1,";;
    *:141 | search:1) ;;
    cut:1 | cut:23 | cut:32 | cut:120) echo "write_error=$1,";;
    *) echo "failed=$1,";;
    esac >&REPORT_FD;
    exit 0;
};

# Follows a command that may stop reading early. It reads on briefly, so that a writer with little
# left to say ends by itself and its own status counts.
_landfall_close() {
    [ "$(timeout 0.5 dd bs=65536 count=16 2>/dev/null | wc -c)" -eq 0 ] || echo closed >&REPORT_FD;
    return "$1";
};

# `wait` with no arguments, which would return 0 whatever the jobs did. A subshell inherits the
# list but not the jobs, for which `wait` returns 127; so each id is kept with its parent's.
_landfall_started() {
    read -r _landfall_shell </proc/self/stat;
    _landfall_jobs="${_landfall_jobs-}${_landfall_shell%% *}:$!,";
};
_landfall_wait() {
    read -r _landfall_shell </proc/self/stat;
    set -- 0;
    while [ "${_landfall_jobs-}" ]; do
        set -- "$1" "${_landfall_jobs%%,*}";
        _landfall_jobs=${_landfall_jobs#*,};
        [ "${2%:*}" != "${_landfall_shell%% *}" ] || wait "${2#*:}" || set -- "$?";
    done;
    wait;
    return "$1";
};
