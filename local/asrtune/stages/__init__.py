"""One module for each stage of run.sh, with the same three functions.

`begin(experiment)` returns the number of jobs, or 0 when there is nothing to do.
`work(experiment, job)` is one of those jobs, and runs through `$cmd`.
`finish(experiment)` gathers what the jobs wrote. Only `work` may import torch.
"""
