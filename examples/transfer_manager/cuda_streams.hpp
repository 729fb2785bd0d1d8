// CUDA streams and events that are destroyed with their owners.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace example {

inline void checkCuda(cudaError_t error) {
    if (error != cudaSuccess)
        throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
}

template <class Object>
using CudaOwner = std::unique_ptr<Object, cudaError_t (*)(Object *)>;

/// Its owner's destructor waits for its work.
inline CudaOwner<CUstream_st> makeStream() {
    cudaStream_t stream = nullptr;
    checkCuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return {stream, [](cudaStream_t owned) {
                cudaStreamSynchronize(owned);
                return cudaStreamDestroy(owned);
            }};
}

/// Stands for the work that a stream had when this was last recorded: at first, for none.
class Event {
public:
    Event() {
        cudaEvent_t event = nullptr;
        checkCuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
        mEvent.reset(event);
    }

    void record(cudaStream_t stream) { checkCuda(cudaEventRecord(mEvent.get(), stream)); }
    void makeWait(cudaStream_t stream) const {
        checkCuda(cudaStreamWaitEvent(stream, mEvent.get(), 0));
    }
    void synchronize() const { checkCuda(cudaEventSynchronize(mEvent.get())); }

private:
    CudaOwner<CUevent_st> mEvent{nullptr, cudaEventDestroy};
};

} // namespace example
