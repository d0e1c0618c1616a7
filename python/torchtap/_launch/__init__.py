"""How `torchtap run` gets into a program.

The command replaces itself with the program, so that the process id, signals, exit status and
tracebacks are the program's own. site/sitecustomize.py, put on PYTHONPATH, then waits in each
Python process for torch to be imported.
"""
