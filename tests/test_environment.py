import os

from deepstate._environment import without_tensorflow_chatter


def test_only_tensorflows_greetings_are_dropped(capfd):
    with without_tensorflow_chatter():
        os.write(2, b"WARNING: All log messages before absl::InitializeLog() is called go here\n")
        os.write(2, b"I0000 00:00:1.5 9 port.cc:153] oneDNN custom operations are on.\n")
        os.write(2, b"E0000 00:00:1.5 9 dnn.cc:1] No cuDNN\n")
    os.write(2, b"later\n")
    assert capfd.readouterr().err == "E0000 00:00:1.5 9 dnn.cc:1] No cuDNN\nlater\n"
