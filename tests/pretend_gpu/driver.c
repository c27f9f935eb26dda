/* Autograd asks torch's C++ side for the number of GPUs, and NVIDIA's driver for a context on each. */
int gpus;

/* c10::cuda::device_count() */
signed char _ZN3c104cuda12device_countEv(void) { return gpus; }

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    *active = 1;
    return 0;
}
