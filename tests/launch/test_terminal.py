"""mpirun on a real pseudo-terminal, under a real shell where job control matters."""

import termios


def test_a_c_program_is_line_buffered_and_the_terminal_is_left_as_found(mpirun, terminal):
    modes = termios.tcgetattr(terminal.slave)
    job = terminal.start(mpirun, "mpirun", "-np", 1, "sed", "s/in/out/")
    terminal.type("in\n")
    terminal.expect("out\r\n")
    terminal.type("\x03")
    assert job.wait().returncode == 130
    assert termios.tcgetattr(terminal.slave) == modes


def test_background_foreground_and_ctrl_z(mpirun, terminal):
    mpirun.write("prog.py", "print('ready'); print(input().upper()); print(input().upper())")
    shell = terminal.start(mpirun, "bash", "--norc", "-i")
    terminal.type("mpirun -np 1 prog.py &\n")
    terminal.expect("ready")
    terminal.type("sleep 0.3\njobs\n")  # typed ahead, so that mpirun sees input waiting
    terminal.expect("Running")
    terminal.type("fg\n")
    terminal.expect("fg")
    terminal.expect("mpirun -np 1 prog.py\r\n")
    terminal.type("one\n")
    terminal.expect("ONE")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    terminal.type("fg; exit\n")
    terminal.expect("exit")
    terminal.expect("mpirun -np 1 prog.py\r\n")
    terminal.type("two\n")
    terminal.expect("TWO")
    assert shell.wait().returncode == 0
