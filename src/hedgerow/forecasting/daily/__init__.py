"""The daily run. Its state is a journal of runs, and the learners are a cache of that journal.

1. `changes`  compares today's table with the journal: new rows, rows to forecast again, new and revised outcomes;
2. `replay`   takes the last snapshot of the learners that those changes leave true, and plays on from it;
3. `run`      does both, and appends the changed rows to the journal.

`rows` says what the journal keeps of a row, `memory` what else is kept, and `state_file` where. `state` is the user's
way to look at a state, undo a run or rename a model.
"""
