"""Running a graph of jobs: in this process, in processes side by side, or on Slurm."""
