// Relabels torch's tensors as CUDA ones and back, and describes the emulated GPU.
#include <c10/core/CPUAllocator.h>
#include <c10/core/TensorImpl.h>
#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "kernel.h"

namespace {

constexpr u64 kPageBytes = 4096, kHugeBytes = 32 << 20;

c10::Device device_for(bool is_cuda) { return is_cuda ? c10::Device(c10::kCUDA, 0) : c10::Device(c10::kCPU); }

// torch has no setter for this member.
struct TensorAccess : c10::TensorImpl {
  static constexpr auto kDevice = &TensorAccess::device_opt_;
};

// Aligns as torch's allocator for CUDA does. The one for the CPU stops at 64 bytes.
struct AlignedAllocator : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    void* memory = nullptr;
    TORCH_CHECK(!size || !posix_memalign(&memory, 512, size), "can't allocate memory: ", size, " bytes");
    // Faulting small pages in takes longer than most operators do.
    const u64 start = reinterpret_cast<u64>(memory) & ~(kPageBytes - 1);
    if (size >= kHugeBytes) madvise(reinterpret_cast<void*>(start), size, MADV_HUGEPAGE);
    return {memory, memory, free, device_for(false)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return free; }

  void copy_data(void* to, const void* from, size_t size) const override { memcpy(to, from, size); }
};

int capability;

// An H100's limits, whatever the capability.
cudaDeviceProp describe() {
  cudaDeviceProp device{};
  strcpy(device.name, "Emulated NVIDIA GPU");
  device.major = capability / 10;
  device.minor = capability % 10;
  device.totalGlobalMem = 80ul << 30;
  device.totalConstMem = 64 << 10;
  device.l2CacheSize = 50 << 20;
  device.multiProcessorCount = 132;
  device.warpSize = 32;
  device.regsPerBlock = device.regsPerMultiprocessor = 64 << 10;
  device.sharedMemPerBlock = 48 << 10;
  device.sharedMemPerBlockOptin = 227 << 10;
  device.sharedMemPerMultiprocessor = 228 << 10;
  device.reservedSharedMemPerBlock = 1 << 10;
  device.maxThreadsPerBlock = device.maxThreadsDim[0] = device.maxThreadsDim[1] = 1024;
  device.maxThreadsDim[2] = 64;
  device.maxThreadsPerMultiProcessor = 2048;
  device.maxBlocksPerMultiProcessor = 32;
  device.maxGridSize[0] = INT32_MAX;
  device.maxGridSize[1] = device.maxGridSize[2] = 65535;
  device.unifiedAddressing = device.cooperativeLaunch = 1;
  return device;
}

}  // namespace

extern "C" {

void kh_align_tensors() { c10::SetCPUAllocator(new AlignedAllocator, UINT8_MAX); }

void kh_relabel_storage(c10::StorageImpl* storage, int is_cuda) {
  c10::DataPtr& pointer = storage->_mutable_data_ptr_no_checks();
  // Its first member is the address. The deleter gets another, which stays as it is.
  u64& address = reinterpret_cast<u64&>(pointer);
  if (address) address = is_cuda ? address | KH_DEVICE_BIT : address & ~KH_DEVICE_BIT;
  pointer.unsafe_set_device(device_for(is_cuda));
}

void kh_relabel_tensor(c10::TensorImpl* tensor, int is_cuda) {
  tensor->*TensorAccess::kDevice = device_for(is_cuda);
  tensor->_change_backend_component_keys(device_for(is_cuda));
  kh_relabel_storage(tensor->unsafe_storage().unsafeGetStorageImpl(), is_cuda);
}

// This library takes the driver's name, since torch asks the driver this before each backward pass.
int cuDevicePrimaryCtxGetState(int, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = true;
  return 0;
}

void kh_set_capability(int number) { capability = number; }

int kh_succeed() { return 0; }

int kh_get_device(int* device) { return *device = 0; }

void kh_describe_device(cudaDeviceProp* device) { *device = describe(); }

// Returns -1 for an attribute that isn't known.
int kh_device_attribute(cudaDeviceAttr attribute) {
  const cudaDeviceProp device = describe();
  switch (attribute) {
#define KH_ATTRIBUTE(name, value) \
  case cudaDevAttr##name:         \
    return device.value;
    KH_ATTRIBUTE(ComputeCapabilityMajor, major)
    KH_ATTRIBUTE(ComputeCapabilityMinor, minor)
    KH_ATTRIBUTE(L2CacheSize, l2CacheSize)
    KH_ATTRIBUTE(MultiProcessorCount, multiProcessorCount)
    KH_ATTRIBUTE(WarpSize, warpSize)
    KH_ATTRIBUTE(MaxRegistersPerBlock, regsPerBlock)
    KH_ATTRIBUTE(MaxSharedMemoryPerBlock, sharedMemPerBlock)
    KH_ATTRIBUTE(MaxSharedMemoryPerBlockOptin, sharedMemPerBlockOptin)
    KH_ATTRIBUTE(MaxSharedMemoryPerMultiprocessor, sharedMemPerMultiprocessor)
    KH_ATTRIBUTE(MaxThreadsPerBlock, maxThreadsPerBlock)
    KH_ATTRIBUTE(MaxThreadsPerMultiProcessor, maxThreadsPerMultiProcessor)
    KH_ATTRIBUTE(MaxBlockDimX, maxThreadsDim[0])
    KH_ATTRIBUTE(MaxGridDimX, maxGridSize[0])
    KH_ATTRIBUTE(MaxGridDimY, maxGridSize[1])
    KH_ATTRIBUTE(MaxGridDimZ, maxGridSize[2])
    KH_ATTRIBUTE(CooperativeLaunch, cooperativeLaunch)
    default:
      return -1;
  }
}

void kh_describe_kernel(cudaFuncAttributes* kernel, int max_threads, int static_bytes, int dynamic_bytes,
                        int arch) {
  *kernel = {};
  kernel->maxThreadsPerBlock = max_threads;
  kernel->sharedSizeBytes = static_bytes;
  kernel->maxDynamicSharedSizeBytes = dynamic_bytes;
  kernel->numRegs = 32;
  kernel->ptxVersion = kernel->binaryVersion = arch;
}
}
