// The CUDA streams and events of a backend.
#pragma once

#include "cache.hpp"

#include <cuda_runtime_api.h>

#include <memory>

namespace example {

inline void checkCuda(cudaError_t error) {
    if (error != cudaSuccess)
        throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
}

template <class Object>
using CudaOwner = std::unique_ptr<Object, cudaError_t (*)(Object *)>;

inline CudaOwner<CUstream_st> makeStream() {
    cudaStream_t stream = nullptr;
    checkCuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return {stream, cudaStreamDestroy};
}

inline CudaOwner<CUevent_st> makeEvent() {
    cudaEvent_t event = nullptr;
    checkCuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    return {event, cudaEventDestroy};
}

/// Two copy streams on the current device, beside a compute stream that is the runtime's.
class CudaStreams {
public:
    explicit CudaStreams(cudaStream_t compute) : mCompute(compute) {}
    ~CudaStreams() {
        for (const auto &stream : mCopy) cudaStreamSynchronize(stream.get());
    }

    cudaStream_t compute() const { return mCompute; }
    cudaStream_t of(Direction direction) const { return mCopy[direction].get(); }
    cudaStream_t otherThan(Direction direction) const {
        return of(direction == Onboard ? Offload : Onboard);
    }

    void followCompute() const {
        checkCuda(cudaEventRecord(mComputed.get(), mCompute));
        for (const auto &stream : mCopy)
            checkCuda(cudaStreamWaitEvent(stream.get(), mComputed.get(), 0));
    }

private:
    cudaStream_t mCompute;
    CudaOwner<CUstream_st> mCopy[2] = {makeStream(), makeStream()};
    CudaOwner<CUevent_st> mComputed = makeEvent();
};

} // namespace example
