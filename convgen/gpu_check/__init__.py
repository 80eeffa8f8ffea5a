"""`convgen check-gpu`: building, checking and timing the CUDA kernels on this machine's GPU."""
