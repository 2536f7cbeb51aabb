// Stands in for libcuda. The variables FAKE_* say what kind of GPU it reports.
#include <stdlib.h>
#include <string.h>

static int setting(const char* name, int usual) {
  const char* value = getenv(name);
  return value ? atoi(value) : usual;
}

int cuInit(unsigned flags) { return setting("FAKE_INIT", 0); }

int cuGetErrorString(int code, const char** text) {
  *text = "no CUDA-capable device is detected";
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = setting("FAKE_COUNT", 1);
  return 0;
}

// FAKE_OPEN has a bit for each GPU on which this process has a context.
int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) {
  *is_active = setting("FAKE_OPEN", 0) >> device & 1;
  return 0;
}

int cuDeviceGetName(char* name, int size, int device) {
  strncpy(name, "Fake GPU", size);
  return 0;
}

int cuDeviceGetUuid(char* uuid, int device) {
  memset(uuid, 0x11, 16);
  return 0;
}

int cuDeviceGetUuid_v2(char* uuid, int device) {
  memset(uuid, setting("FAKE_MIG", 0) ? 0x22 : 0x11, 16);
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  enum { kComputeMode = 20, kVirtualMemory = 102, kMpsEnabled = 133 };
  *value = attribute == kComputeMode     ? setting("FAKE_MODE", 0)
           : attribute == kVirtualMemory ? setting("FAKE_VMM", 1)
           : attribute == kMpsEnabled    ? setting("FAKE_MPS", 0)
                                         : 1;
  return 0;
}
