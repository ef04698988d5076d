// The calls of the CUDA driver that CuPy, DALI and the package make. Each device has only its primary
// context.
#include <dlfcn.h>

#include <cstring>

#include "machine.h"

using namespace stand_in;

namespace {

Address handle_of(int context) { return context == kNoDevice ? 0 : 0x100 + context; }
int context_of(Address handle) { return handle == 0 ? kNoDevice : static_cast<int>(handle - 0x100); }

int current_context() {
  if (this_thread.context == kNoDevice) throw kInvalidContext;
  return this_thread.context;
}

// A call about every stream spoils a capture, whatever the calling thread's capture mode is.
void refuse_in_any_capture(Machine& m) {
  if (!m.capturing) return;
  m.capture_is_spoilt = true;
  throw kCaptureUnsupported;
}

}  // namespace

extern "C" int cuGetProcAddress_v2(const char* name, void** function, int, std::uint64_t, int* is_missing) {
  void* const self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  *function = dlsym(self, (name + std::string("_v2")).c_str());
  if (!*function) *function = dlsym(self, name);
  if (is_missing) *is_missing = !*function;
  return 0;
}

extern "C" int cuGetErrorName(int, const char** text) {
  *text = "from the stand-in, where 302 means that driver.cpp lacks a function";
  return 0;
}

extern "C" int cuGetErrorString(int code, const char** text) { return cuGetErrorName(code, text); }

// NVRTC asks for the driver's private functions, and does without them.
extern "C" int cuGetExportTable() { return kNotSupported; }

ENTRY_POINT(cuInit, (unsigned), {})
ENTRY_POINT(cuDriverGetVersion, (int* version), { *version = 13000; })
ENTRY_POINT(cuDeviceGet, (int* device, int number), { *device = number; })

// Contexts.

ENTRY_POINT(cuDevicePrimaryCtxRetain, (Address * context, int device), {
  m.log(device);
  *context = handle_of(device);
})

ENTRY_POINT(cuCtxGetCurrent, (Address * context), { *context = handle_of(this_thread.context); })
ENTRY_POINT(cuCtxSetCurrent, (Address context), { this_thread.context = context_of(context); })
ENTRY_POINT(cuCtxGetDevice, (int* device), { *device = current_context(); })

ENTRY_POINT(cuCtxPushCurrent_v2, (Address context), {
  this_thread.pushed.push_back(this_thread.context);
  this_thread.context = context_of(context);
})

ENTRY_POINT(cuCtxPopCurrent_v2, (Address * context), {
  if (this_thread.pushed.empty()) fault(kInvalidContext, "none was pushed");
  if (context) *context = handle_of(this_thread.context);
  this_thread.context = this_thread.pushed.back();
  this_thread.pushed.pop_back();
})

ENTRY_POINT(cuCtxRecordEvent, (Address context, Event* event), {
  m.log(context_of(context));
  if (event->device != context_of(context)) fault(kInvalidHandle, "the event is another device's");
  refuse_in_any_capture(m);
  event->marks = m.mark_all(event->device);
})

ENTRY_POINT(cuCtxSynchronize, (), {
  m.log(current_context());
  refuse_in_any_capture(m);
  m.finish(current_context());
})

ENTRY_POINT(cuDevicePrimaryCtxRelease_v2, (int), {})
ENTRY_POINT(cuStreamGetId, (Address stream, Stream** id), { *id = &m.stream(stream); })
ENTRY_POINT(cuStreamGetCtx, (Address stream, Address* context),
            { *context = handle_of(m.stream(stream).device); })
ENTRY_POINT(cuThreadExchangeStreamCaptureMode, (CaptureMode * mode),
            { std::swap(*mode, this_thread.capture_mode); })

// Kernels. NVRTC really compiles them, but what runs is the runner's build of the same source.

ENTRY_POINT(cuModuleLoadData, (Address * module, const char* image), {
  m.log(current_context());
  if (std::memcmp(image, "\177ELF", 4) != 0) throw kInvalidImage;
  *module = handle_of(current_context());
})

ENTRY_POINT(cuModuleUnload, (Address), {})

ENTRY_POINT(cuModuleGetFunction, (Kernel * *kernel, Address module, const char* name),
            { *kernel = new Kernel{context_of(module), name}; })

ENTRY_POINT(cuLaunchKernel,
            (Kernel * kernel, unsigned blocks, unsigned, unsigned, unsigned block_size, unsigned, unsigned,
             unsigned, Address stream, Address** arguments, void**),
            {
              m.log(current_context(), stream, blocks, kernel->name);
              if (kernel->device != current_context())
                fault(kInvalidHandle, "the kernel is another device's");
              const auto count = m.argument_counts.find(kernel->name);
              if (count == m.argument_counts.end())
                fault(kNotSupported, "only our kernels run here, not " + kernel->name);

              std::string command = "launch " + kernel->name;
              for (const unsigned number : {blocks, block_size, m.lane_order})
                command += " " + std::to_string(number);
              for (unsigned i = 0; i < count->second; ++i) {
                const auto* const memory = m.find(m.device_memory, *arguments[i], 0);
                if (memory && memory->device != kernel->device)
                  fault(kIllegalAddress, "an argument is on another device");
                command += " " + std::to_string(*arguments[i]);
              }
              m.queue(m.own_stream(stream), [&m, command] { m.run_kernel(command + "\n"); });
            })
