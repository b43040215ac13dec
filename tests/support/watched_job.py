"""`multitap` commands in turn, as one process of a job. It takes a JSON list of their arguments.

Each process prints how many users it ranked, and each command's exit status. The processes join
once, since starting them is most of a test's time.
"""

import json
import os
import sys
from contextlib import nullcontext

from recbole_multitap.cli import main
from recbole_multitap.runs import lists
from recbole_multitap.runtime import process_group

# So that the tests' few users make several batches.
USERS_A_BATCH = 16


def refuse_writing(event, arguments):
    if event == "os.rename":
        assert "__pycache__" in str(arguments[1]), arguments


def run_all(commands):
    rank, ranked, rank_users = os.environ["RANK"], [], lists.Lists._rank
    lists.FEWEST_USERS_A_BATCH = USERS_A_BATCH
    lists.Lists._rank = lambda self, users: ranked.append(len(users)) or rank_users(self, users)
    if rank != "0":
        sys.addaudithook(refuse_writing)
    statuses = []
    for command in commands:
        arguments = [argument.replace("RANK", rank) for argument in command]
        statuses.append(main(arguments, standalone_mode=False) or 0)
    sys.stdout.write(json.dumps({"rank": rank, "ranked": sum(ranked), "statuses": statuses}) + "\n")


if __name__ == "__main__":
    with process_group.connected():
        process_group.connected = nullcontext
        run_all(json.loads(sys.argv[1]))
