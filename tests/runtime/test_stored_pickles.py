"""stored/objects.pickle is `objects(MPI)` as the first release, commit 806761b, pickled it."""

import pickle
import subprocess
import sys
from pathlib import Path

from runtime.ranks import on_ranks

STORED = Path(__file__).with_name("stored") / "objects.pickle"


def objects(MPI):
    status = MPI.Status()
    status.source, status.tag, status.error, status.count = MPI.PROC_NULL, 5, MPI.ERR_TRUNCATE, 16
    ways = [MPI.DISTRIBUTE_BLOCK, MPI.DISTRIBUTE_CYCLIC]
    try:
        MPI.COMM_WORLD.Send(b"", 0, tag=-5)
    except MPI.Exception as raised:
        error = raised
    return {
        "equal": [
            *(MPI.COMM_WORLD, MPI.DOUBLE, MPI.SUM, MPI.GROUP_EMPTY, MPI.ERRORS_RETURN),
            *(MPI.IN_PLACE, MPI.BOTTOM, MPI.BUFFER_AUTOMATIC, MPI.WIN_NULL, MPI.FILE_NULL),
            *(MPI.Intracomm(MPI.COMM_WORLD), MPI.Datatype(MPI.INT), MPI.Cartcomm(), MPI.Group()),
            *(MPI.Request(), MPI.Prequest(), MPI.Grequest(), MPI.Message(), MPI.Errhandler()),
            *(MPI.Intercomm(), MPI.Win(), MPI.File(), MPI.Session(), MPI.Status(), status, error),
            MPI.Exception(MPI.ERR_NO_SPACE),
        ],
        "datatypes": [
            MPI.INT.Create_subarray([4, 6], [2, 3], [1, 2], MPI.ORDER_FORTRAN).Dup(),
            MPI.INT.Create_darray(4, 1, [8, 8], ways, [MPI.DISTRIBUTE_DFLT_DARG, 2], [2, 2]),
            MPI.Datatype.Create_struct([1, 2], [0, 8], [MPI.INT, MPI.DOUBLE.Create_contiguous(2)]),
        ],
        "info": MPI.Info.Create({"striping_factor": "4"}),
        "op": MPI.Op.Create(max, commute=True),
    }


def packed(MPI, datatype):
    target = bytearray(datatype.size)
    MPI.COMM_SELF.Sendrecv([bytes(range(256)), 1, datatype.Commit()], 0, recvbuf=target)
    return target


@on_ranks(1)
def test_they_load_as_what_they_were_and_are_stored_anew_without_old_names(MPI, comm):
    expected, migrated = objects(MPI), pickle.loads(STORED.read_bytes())
    stored_anew = pickle.dumps(migrated)
    assert b"rte.mpi" not in stored_anew
    for loaded in (migrated, pickle.loads(stored_anew)):
        assert loaded["equal"] == expected["equal"]
        assert all(map(isinstance, loaded["equal"], map(type, expected["equal"])))
        assert loaded["equal"][0] is comm
        for ours, theirs in zip(loaded["datatypes"], expected["datatypes"], strict=True):
            assert packed(MPI, ours) == packed(MPI, theirs)
        assert dict(loaded["info"].items()) == {"striping_factor": "4"}
        assert loaded["op"].is_commutative


def test_they_load_in_a_program_that_has_not_imported_mpi(tmp_path):
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer)['equal'][1].size)"
    command = sys.executable, "-c", program
    assert subprocess.check_output(command, input=STORED.read_bytes(), cwd=tmp_path) == b"8\n"
