import pytest


@pytest.mark.parametrize("btl", ["sm,self", "tcp,self"])
def test_a_c_program_outlives_a_rank(mpirun, build, btl):
    flags = "--with-ft", "ulfm", "--oversubscribe", "--mca", "btl", btl
    assert mpirun.check("-n", 3, *flags, build("recovery.c")).lines == ["2 go on"] * 2
