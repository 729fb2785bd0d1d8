// Division by a constant as a multiplication, exact below 2^31. src/gpu/divisor.rs makes these.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

struct Divisor {
    u32 value, multiplier, shift;

    __device__ u32 divide(u32 n) const { return (__umulhi(n, multiplier) + n) >> shift; }

    // Divides `n` in place and returns the remainder.
    __device__ u32 take(u32 &n) const {
        const u32 quotient = divide(n), remainder = n - quotient * value;
        n = quotient;
        return remainder;
    }
};

struct Strides {
    u64 block, outer, inner;
};
