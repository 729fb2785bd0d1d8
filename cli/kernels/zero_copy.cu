// A baseline of `kvlift bench`, not part of the library: one CTA for each region, straight across
// the link. It is fast alone, but holds every SM while it waits for PCIe.

struct Region {
    const char *from;
    char *to;
    unsigned long long size;
};

extern "C" __global__ void zero_copy(const Region *regions) {
    const Region region = regions[blockIdx.x];
    if (((unsigned long long)region.from | (unsigned long long)region.to | region.size) % 16 == 0)
        for (unsigned long long i = threadIdx.x; i < region.size / 16; i += blockDim.x)
            ((uint4 *)region.to)[i] = ((const uint4 *)region.from)[i];
    else
        for (unsigned long long i = threadIdx.x; i < region.size; i += blockDim.x) region.to[i] = region.from[i];
}
