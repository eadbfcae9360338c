import pickle

import batchline as bl


def test_an_error_gives_the_place_the_cause_and_the_remedy():
    error = bl.DataError("checksum does not match", "train-3", 118, 2041, "Fetch it again.")
    expected = "train-3, row 118 (byte 2041): checksum does not match.\nFetch it again."
    assert str(error) == str(pickle.loads(pickle.dumps(error))) == expected


def test_a_files_name_cannot_drive_the_terminal():
    error = bl.DataError("bad\r", "\x1b[2Jé.jpg", 0)
    assert str(error) == r"\x1b[2Jé.jpg, row 0: bad\r."
    assert error.file == "\x1b[2Jé.jpg"
