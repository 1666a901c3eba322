"""Every flag of mpirun. The parser, ``--help`` and the test of the man page all read this table.

A flag takes one dash or two, whichever way it is written here.
"""

from __future__ import annotations

from rte.base.record import Record


class Option(Record):
    flags: str  # the spellings, with the usual one first
    values: str  # a name for each word that follows
    help: str
    per_app: bool = False  # it belongs to the program that follows it, and not to the job
    repeats: bool = False
    means: tuple[str, ...] = ()  # it stands for this flag and these words; {} is its own value
    refused: bool = False  # then `help` is the reason
    harmless: tuple[str, ...] = ()  # values of a refused flag that ask for what rte does anyway

    @property
    def name(self) -> str:
        return self.flags.partition(" ")[0]


def _old(flags: str, values: str, *means: str) -> Option:
    shown = " ".join(word.format(values) if " " not in word else repr(word) for word in means)
    return Option(flags, values, f"The same as {shown}.", means=means)


def _refused(flags: str, reason: str, *harmless: str) -> Option:
    return Option(flags, "VALUE" if harmless else "", reason, refused=True, harmless=harmless)


HOSTS = (
    Option(
        "-n -np -c",
        "N",
        "Start N ranks. By default, one for each slot. MIN:MAX is as many as the hosts that answer "
        "have slots for.",
        per_app=True,
    ),
    Option(
        "--host -H",
        "HOSTS",
        "Run on these hosts, as in a,b:4,node[01-16]. A name is one slot; NAME:N is N.",
        per_app=True,
        repeats=True,
    ),
    Option("--hostfile --machinefile", "FILE", "Run on the hosts of FILE.", per_app=True),
    Option("--app -configfile", "FILE", "Read the programs from FILE, one a line."),
    Option("--queue", "", "Wait for free slots in the pool of 'rte queue', and run on those."),
    Option("--oversubscribe", "", "Allow more ranks than slots, and let ranks share GPUs."),
    Option(
        "--nooversubscribe", "", "Allow no more ranks than slots, even where no count is given."
    ),
    Option("--nolocal -skip-launch-node", "", "Start no rank on this host."),
)
PLACEMENT = (
    Option(
        "--map-by --mapby",
        "POLICY",
        "slot, node, seq, ppr:N:OBJECT, or an object: hwthread, core, l3cache, numa, package. "
        "Add :PE=N, :SPAN, :OVERSUBSCRIBE or :HWTCPUS.",
    ),
    Option("--rank-by --rankby", "ORDER", "Number the ranks by slot, node, fill or span."),
    Option(
        "--bind-to --bindto -binding",
        "OBJECT",
        "none, or an object as for --map-by. Add :overload-allowed.",
    ),
    Option("-N --npernode", "N", "Start N ranks on each host."),
    Option("--rankfile -rf", "FILE", "Take each rank's host and cores from FILE."),
    Option("--cpu-set --cpu-list", "CORES", "Keep the ranks to these cores, as in 0-3,8."),
    Option("--cpus-per-proc --cpus-per-rank", "N", "Bind each rank to N cores, like :PE=N."),
    Option("--use-hwthread-cpus", "", "Count hardware threads, not cores, as CPUs and slots."),
    Option(
        "--gpus-per-rank -gpus-per-proc -g",
        "N",
        "Give each rank N of its host's GPUs, by CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES.",
    ),
    Option("--display-map", "", "Print which rank goes where."),
    Option("--display-allocation", "", "Print the hosts and their slots."),
    Option("--report-bindings", "", "Print each rank's CPUs, on stderr."),
    Option("--dry-run --do-not-launch", "", "Print the map, and start no rank."),
)
PROGRAM = (
    Option(
        "-x --set-env",
        "NAME[=VALUE]",
        "Pass on or set a variable; NAME* passes all that start so. After a ':', for that "
        "program alone.",
        per_app=True,
        repeats=True,
    ),
    Option(
        "--prepend-env",
        "NAME[:] VALUE",
        "Put VALUE before a variable's, with the bracketed character between.",
        per_app=True,
        repeats=True,
    ),
    Option("--append-env", "NAME[:] VALUE", "Put it after.", per_app=True, repeats=True),
    Option(
        "--prefix",
        "DIR",
        "Put DIR/bin first on the ranks' PATH, and DIR/lib on LD_LIBRARY_PATH.",
        per_app=True,
    ),
    Option("--wdir -wd", "DIR", "Start the program in DIR.", per_app=True),
    Option("--path", "DIRS", "Look for the program here before PATH.", per_app=True),
    Option(
        "--mpi",
        "auto|rte|system",
        "Whose MPI the job runs on; by default rte's, unless its code links another.",
    ),
    Option(
        "--pmi",
        "auto|pmi1|pmix|none",
        "How programs of other MPIs may join the job; by default, in either way.",
    ),
    Option("--torch", "", "Set RANK, MASTER_ADDR and the rest for torch.distributed."),
    Option("--max-restarts", "N", "Start a failed job again, up to N times."),
    Option(
        "--with-ft",
        "ulfm|no",
        "Go on when a rank or host dies, and let the program recover by Revoke, Shrink and Agree.",
    ),
    Option(
        "--enable-recovery -disable-auto-cleanup",
        "",
        "Let the other ranks run on when one fails. The job still counts as failed.",
    ),
    Option(
        "--preload",
        "MODULES",
        "Import these modules once on each host, before ranks are forked.",
        repeats=True,
    ),
    Option("--timeout", "SECONDS", "After this long, print every rank's stack and end the job."),
    Option(
        "--simulate",
        "PLATFORM",
        "Run here, and predict the time on a platform: SimGrid's XML, or words such as "
        "hosts=64,cores=16,bandwidth=10Gbps,latency=20us.",
    ),
)
OUTPUT = (
    Option("--stdin", "RANK|all|none", "Who reads standard input; rank 0 by default."),
    Option("--tag-output", "", "Start each line with its rank and stream."),
    Option("--timestamp-output", "", "Start each line with the time."),
    Option("--merge-stderr-to-stdout", "", "Send the ranks' stderr to stdout."),
    Option(
        "--output-filename --output-directory",
        "DIR",
        "Also write each rank's output to files under DIR.",
    ),
    Option("--report-pid", "FILE", "Write mpirun's pid to FILE; - is stdout and + stderr."),
    Option("--quiet -q", "", "Print no notices."),
    Option("--verbose -v --debug-daemons", "", "Log what mpirun and each host's daemon do."),
)
TOOLS = (
    Option("--pdb", "", "Open the debugger on a rank that raises, or on any rank of a deadlock."),
    Option("--profile", "", "When the job ends, say where its time went and what to mend."),
    Option("--trace", "DIR", "Record every MPI call and message in DIR."),
    Option("--trace-internals", "", "Also record the messages inside collectives."),
    Option("--tool", "MODULE:CLASS", "Show every MPI call to a class of yours.", repeats=True),
)
REMOTE = (
    Option("--remote-python", "PATH", "The interpreter to use on other hosts."),
    Option(
        "--launch-agent",
        "COMMAND",
        "Start each other host's daemon, and so its ranks, inside COMMAND.",
        means=("--mca", "orte_launch_agent", "{}"),
    ),
    Option("--preload-files", "FILES", "Copy these files to the hosts first.", repeats=True),
    Option("--preload-binary -s", "", "Copy the program to the hosts first."),
    Option("--ship", "", "Copy the working directory to the hosts, and fetch what the job writes."),
    Option("--ship-env", "", "Copy the active virtual environment's packages to the hosts."),
)
GENERAL = (
    Option(
        "--mca --gmca --prtemca --omca --gomca",
        "NAME VALUE",
        "Set a parameter; 'rte info' lists them.",
        repeats=True,
    ),
    Option(
        "--pmixmca",
        "NAME VALUE",
        "Set a parameter of the PMIx library.",
        means=("-genv", "PMIX_MCA_{0}", "{1}"),
    ),
    Option("--tune -am --amca", "FILES", "Read parameters from these files.", repeats=True),
    Option("--version -V -info", "", "Print the version."),
    Option("--help -h", "", "Print a summary of the flags."),
)
HYDRA = (
    Option("-f", "FILE", "A hostfile, where a bare host is one slot.", per_app=True),
    Option(
        "-hosts -hostlist -machine -machines -machinelist",
        "HOSTS",
        "Hosts to wrap round.",
        per_app=True,
        repeats=True,
    ),
    Option("-ppn -perhost", "N", "Give each host N ranks in turn."),
    Option("-genv", "NAME VALUE", "Set a variable for all programs.", repeats=True),
    Option("-genvlist", "NAMES", "Pass on only these variables."),
    Option("-genvnone", "", "Pass on no variables."),
    Option("-genvall", "", "Pass on the variables, which is the default."),
    Option("-env", "NAME VALUE", "As -genv, for one program.", per_app=True, repeats=True),
    Option("-envlist", "NAMES", "As -genvlist, for one program.", per_app=True),
    Option("-envnone", "", "As -genvnone, for one program.", per_app=True),
    Option("-envall", "", "As -genvall, for one program.", per_app=True),
    Option("-prepend-pattern", "TEXT", "Start each line with TEXT; %r is the rank, %h its host."),
    Option(
        "-outfile-pattern -outfile", "PATH", "Write stdout to PATH instead; it may have %r and %h."
    ),
    Option(
        "-errfile-pattern -errfile", "PATH", "Write stderr to PATH instead; it may have %r and %h."
    ),
    Option("-launcher -bootstrap", "ssh|fork|slurm", "How other hosts are reached."),
    Option("-rmk", "user|slurm|pbs|lsf|sge", "The only scheduler to heed; user is none."),
    Option("-usize", "N|SYSTEM|INFINITE", "MPI.UNIVERSE_SIZE; by default, the job's slots."),
    Option("-enable-x", "", "Have SSH forward X11."),
    Option("-disable-x", "", "Keep SSH from forwarding X11."),
    _old("-l -prepend-rank", "", "-prepend-pattern", "[%r] "),
    _old("-launcher-exec -bootstrap-exec", "COMMAND", "--mca", "plm_rsh_agent", "{}"),
    _old("-iface", "NAME", "--mca", "btl_tcp_if_include", "{}"),
)
OTHER_SPELLINGS = (
    Option("--display", "WHAT", "map, allocation or bind, with commas.", repeats=True),
    Option("--output", "HOW", "tag, timestamp, merge, dir=DIR or file=NAME.", repeats=True),
    Option(
        "--runtime-options --rtos",
        "WHAT",
        "donotlaunch, timeout=SECONDS, error-nonzero-status=0, or another flag's name.",
        repeats=True,
    ),
    _old("--forward-signals", "SIGNALS", "--mca", "ess_base_forward_signals", "{}"),
    _old("--spawn-timeout", "SECONDS", "--mca", "plm_timeout", "{}"),
    _old("--report-child-jobs-separately", "", "--mca", "orte_report_child_jobs_separately", "1"),
    _old("--initial-errhandler", "NAME", "--mca", "mpi_initial_errhandler", "{}"),
    _old("--memory-alloc-kinds", "KINDS", "--mca", "mpi_memory_alloc_kinds", "{}"),
    _old("--stream-buffering", "0|1|2", "--mca", "ompi_stream_buffering", "{}"),
    _old("--default-hostfile", "FILE", "--mca", "orte_default_hostfile", "{}"),
    _old("--pernode", "", "-N", "1"),
    _old("--npersocket", "N", "--map-by", "ppr:{}:package"),
    _old("--ppr", "N:OBJECT", "--map-by", "ppr:{}"),
    _old("--display-devel-map --display-diffable-map --display-topo", "", "--display-map"),
    _old("--display-devel-allocation", "", "--display-allocation"),
    _old("--bynode", "", "--map-by", "node"),
    _old("--byslot", "", "--map-by", "slot"),
    _old("--bycore", "", "--map-by", "core"),
    _old("--bind-to-core", "", "--bind-to", "core"),
    _old("--bind-to-socket", "", "--bind-to", "package"),
    _old("--bind-to-none", "", "--bind-to", "none"),
)

SECTIONS = {
    "Ranks and hosts": HOSTS,
    "Placement": PLACEMENT,
    "The program": PROGRAM,
    "Input and output": OUTPUT,
    "Tools": TOOLS,
    "Hosts that lack the files": REMOTE,
    "General": GENERAL,
    "As in Hydra": HYDRA,
    "Other spellings": OTHER_SPELLINGS,
}

# None can change what a job does: they ask for a report, tune a part that rte lacks, or ask for
# what it does anyway.
IGNORED = (
    Option(
        "--debug-daemons-file --debug-devel -d --show-progress "
        "--leave-session-attached --output-proctable --display-comm --display-comm-finalize "
        "--parseable --parsable -p --no-aggregate-help -print-all-exitcodes "
        "--hetero-nodes --novm --do-not-resolve --fwd-mpirun-port --use-regexp -pmi-port "
        "--enable-instant-on-support -enable-hostname-propagation -disable-hostname-propagation "
        "--allow-run-as-root --noprefix --no-app-prefix --fwd-environment --get-stack-traces "
        "--report-state-on-timeout --disable-recovery -enable-auto-cleanup",
        "",
        "",
    ),
    Option("--tmpdir --cartofile -cf -demux -topolib -localhost", "X", ""),
)

REFUSED = (
    _refused("--continuous", "no single rank is started again; see --max-restarts and --with-ft"),
    _refused(
        "--xterm --debug --debugger -tv --stop-on-exec --stop-in-init --stop-in-app",
        "use --pdb, breakpoint() or 'rte stacks'",
    ),
    _refused("--xml --xml-file -output-from", "use --tag-output or -outfile-pattern"),
    _refused(
        "--dvm --hnp --ompi-server -nameserver --report-uri --report-events",
        "rte has no server that outlives a job",
    ),
    _refused("-rankmap", "use --rankfile or --map-by seq"),
    _refused(
        "--add-host --add-hostfile --max-vm-size -order-nodes -arch",
        "name the hosts, in their order, with --host or --hostfile",
    ),
    _refused("-soft", "a job gets just the ranks that -n asks for; without -n it fills the slots"),
    _refused("-file", "use --app for programs, or --tune for parameters"),
    _refused("-membind", "run the program under numactl", "none"),
    _refused("-gpu-subdevs-per-proc", "use --gpus-per-rank"),
    _refused("--gpu-support", "set the MPI library's own parameter", "true", "yes", "1"),
    _refused("--unset-env", "write 'env -u NAME' before the program"),
    _refused("--index-argv-by-rank", "read the rank from OMPI_COMM_WORLD_RANK"),
    _refused("--set-cwd-to-session-dir -hybrid-hosts", "use --wdir, or --ship"),
    _refused("--app-pmix-prefix", "set PMIX_PREFIX and LD_LIBRARY_PATH with -x"),
    _refused("--pset", "the only process sets are mpi://WORLD and mpi://SELF"),
    _refused("--personality", "rte reads Open MPI's and Hydra's flags", "ompi", "ompi5"),
)

# Flags of srun, torchrun and Python, for which our nearest spelling would be a wrong guess.
ELSEWHERE = {
    **dict.fromkeys(("ntasks", "ranks", "nproc"), "The number of ranks is -n."),
    **dict.fromkeys(("ntasks-per-node", "nproc-per-node"), "The ranks on each host are -N."),
    **dict.fromkeys(("nodes", "nnodes", "nodelist"), "Name the hosts with --host or --hostfile."),
    **dict.fromkeys(("m", "u"), "Python's own flags follow it: mpirun -n 4 python -m module."),
}

BY_SPELLING = {
    flag.lstrip("-"): option
    for group in (*SECTIONS.values(), IGNORED, REFUSED)
    for option in group
    for flag in option.flags.split()
}
