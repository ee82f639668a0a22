#include "vmm/vmm.h"

#include "base/text.h"

void vmm_control_close(VmmControl *control)
{
    fd_close(&control->fd);
    buffer_free(&control->unread);
}

const Vmm *vmm_of_runtime(const char *runtime_id)
{
    static const Vmm *const drivers[] = {&VMM_FIRECRACKER, &VMM_QEMU_KVM, &VMM_QEMU_TCG};

    FOR_EACH (vmm, drivers) {
        if (text_after(runtime_id, (*vmm)->full_name))
            return *vmm;
    }
    return NULL;
}
