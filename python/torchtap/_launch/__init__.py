"""How `torchtap run` starts a program and records it.

The command (the *launcher*) creates or joins the trace (job.py), starts a watcher process
(watcher.py) and then execs the program, so the pid, signals, exit status and tracebacks are the
program's own. It puts site/sitecustomize.py on PYTHONPATH, which starts the recorder (inside.py)
in each Python process that imports torch. A libtorch program is recorded through LD_PRELOAD instead
(native.py).
"""
