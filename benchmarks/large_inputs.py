"""Peak memory on containers that hold far more than one input."""

import shutil
import zipfile

from measure import SCRATCH, get_example_path, measure_predict_cost, run_parts, scale_count, write_scratch_file

MB = 10**6


def read_structure(arguments):
    return get_example_path(arguments, "predicted/O05011.pdb").read_bytes()


def print_peak_memory(title, *paths):
    print(f"{title}:", " and ".join(f"{measure_predict_cost(path, '--jobs', 1).megabytes:.0f} MB" for path in paths))


def measure_zip(arguments):
    megabytes, count, remark = scale_count(arguments, 48), scale_count(arguments, 34), b"REMARK 999".ljust(79) + b"\n"
    path = write_scratch_file("large.pdb", remark * (megabytes * MB // len(remark)) + read_structure(arguments))
    with zipfile.ZipFile(SCRATCH / "large.zip", "w") as archive:
        for index in range(count):
            archive.write(path, f"{index}.pdb")
    print_peak_memory(f"a file of {megabytes} MB, and a zip of {count} copies", path, SCRATCH / "large.zip")


def measure_trajectory(arguments):
    atoms = [line for line in read_structure(arguments).splitlines(keepends=True) if line.startswith(b"ATOM")]
    frame, megabytes = b"".join([b"MODEL        1\n", *atoms, b"ENDMDL\n"]), scale_count(arguments, 476)
    trajectory = write_scratch_file("trajectory.pdb", frame * (megabytes * MB // len(frame)))
    print_peak_memory(f"one frame, and {megabytes} MB of frames", write_scratch_file("frame.pdb", frame), trajectory)


def measure_foldcomp_subset(arguments):
    directory, count = get_example_path(arguments, "predicted"), scale_count(arguments, 3_000_000)
    for path in directory.glob("example_db*"):
        shutil.copy(path, SCRATCH)
    extra_lines = "".join(f"{key}\tAF-{key}-F1-model_v4\t0\n" for key in range(1000, 1000 + count))
    write_scratch_file("example_db.lookup", extra_lines.encode() + (directory / "example_db.lookup").read_bytes())
    title = f"a database, and the same with {count:,} more names in its lookup"
    print_peak_memory(title, directory / "example_db", SCRATCH / "example_db")


if __name__ == "__main__":
    run_parts(__doc__, [measure_zip, measure_trajectory, measure_foldcomp_subset])
