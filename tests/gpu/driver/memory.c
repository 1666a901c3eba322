/* Allocations, copies and IPC.
 *
 * A device's address is in a range that has no access rights, and the bytes are in a memfd that is
 * mapped elsewhere. Addresses are reused at once. Another process maps the memfd through /proc.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "stand_in.h"

enum { ALIGNMENT = 512 };
#define RANGE ((size_t)1 << 36)

enum kind { PLAIN, POOLED, MANAGED, IMPORTED, PINNED };

static struct allocation { /* in the order of their addresses, but for pinned ones */
    enum kind kind;
    CUdeviceptr address;
    size_t size;
    char *bytes;
    int fd;
    unsigned long long id;
    CUcontext context;
    struct allocation *next;
} *on_device, *pinned;

struct handle {
    int pid, fd;
    ino_t inode;
};

static CUdeviceptr range;
static unsigned long long ids;

static struct allocation *holder(CUdeviceptr address) {
    struct allocation *each = address - range < RANGE ? on_device : pinned;
    while (each && address - each->address >= each->size) each = each->next;
    return each;
}

char *device_bytes(CUdeviceptr address, size_t size) {
    static struct allocation latest[2]; /* kernels ask for each element */
    static unsigned long long ids_seen;
    if (ids_seen != ids) memset(latest, 0, sizeof latest);
    ids_seen = ids;
    struct allocation *found = &latest[address - latest->address >= latest->size];
    if (address - found->address >= found->size) {
        if (!(found = holder(address))) return NULL;
        latest[1] = latest[0];
        latest[0] = *found;
    }
    size_t offset = address - found->address;
    return size <= found->size - offset ? found->bytes + offset : NULL;
}

static CUresult add(CUdeviceptr *address, enum kind kind, size_t size, int fd) {
    if (!range)
        range = (CUdeviceptr)mmap(NULL, RANGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct allocation **link = &on_device, *made = malloc(sizeof *made);
    for (*address = range; *link && (*link)->address < *address + size; link = &(*link)->next)
        *address = ((*link)->address + (*link)->size + ALIGNMENT) / ALIGNMENT * ALIGNMENT;
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    *made = (struct allocation){kind, *address, size, bytes, fd, ++ids, current_context(), *link};
    *link = made;
    if (kind != IMPORTED) memset(bytes, 0xA5, size);
    return CUDA_SUCCESS;
}

static CUresult allocate(CUdeviceptr *address, enum kind kind, size_t size) {
    NEED(size);
    int fd = memfd_create("device", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, size)) return CUDA_ERROR_OUT_OF_MEMORY;
    return add(address, kind, size, fd);
}

static CUresult take_away(CUdeviceptr address, bool imported) {
    struct allocation **link = &on_device, *found;
    while (*link && (*link)->address != address) link = &(*link)->next;
    NEED((found = *link) && (found->kind == IMPORTED) == imported);
    *link = found->next;
    munmap(found->bytes, found->size);
    close(found->fd);
    free(found);
    ids++;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    CALL_IN_CONTEXT;
    return allocate(address, PLAIN, size);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
    CALL_IN_CONTEXT;
    (void)stream;
    return allocate(address, POOLED, size);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
    CALL_IN_CONTEXT;
    NEED(flags == CU_MEM_ATTACH_GLOBAL);
    return allocate(address, MANAGED, size);
}

CUresult cuMemFree(CUdeviceptr address) {
    CALL_IN_CONTEXT;
    finish_context(current_context());
    return take_away(address, false);
}

CUresult cuMemAllocHost(void **address, size_t size) {
    CALL_IN_CONTEXT;
    struct allocation *made = malloc(sizeof *made);
    *address = aligned_alloc(ALIGNMENT, size + ALIGNMENT - size % ALIGNMENT);
    *made = (struct allocation){
        PINNED, (CUdeviceptr)*address, size, *address, -1, ++ids, current_context(), pinned};
    pinned = made;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *start, size_t *size, CUdeviceptr address) {
    CALL_IN_CONTEXT;
    struct allocation *found = holder(address);
    if (!found) return CUDA_ERROR_NOT_FOUND;
    *start = found->address;
    *size = found->size;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *wanted, void **answers,
                                CUdeviceptr address) {
    CALL;
    struct allocation *found = holder(address);
    for (unsigned i = 0; i < count; i++) {
        int *number = answers[i];
        switch (wanted[i]) {
        case CU_POINTER_ATTRIBUTE_CONTEXT:
            *(CUcontext *)answers[i] = found && found->kind != POOLED ? found->context : NULL;
            break;
        case CU_POINTER_ATTRIBUTE_BUFFER_ID:
            *(unsigned long long *)answers[i] = found ? found->id : 0;
            break;
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
            *number = 0;
            if (found) *number = found->kind == PINNED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
            break;
        case CU_POINTER_ATTRIBUTE_IS_MANAGED: *number = found && found->kind == MANAGED; break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
            *number = found ? found->context->device : -2;
            break;
        case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
            *number = found && found->kind == PLAIN;
            break;
        default: return CUDA_ERROR_INVALID_VALUE;
        }
    }
    return CUDA_SUCCESS;
}

/* ---- IPC ---- */

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
    CALL_IN_CONTEXT;
    struct allocation *found = holder(address);
    struct stat file;
    NEED(found && found->kind == PLAIN && found->address == address && !fstat(found->fd, &file));
    memcpy(handle, &(struct handle){getpid(), found->fd, file.st_ino}, sizeof(struct handle));
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle opaque, unsigned flags) {
    CALL_IN_CONTEXT;
    struct handle handle;
    struct stat file;
    char path[64];
    memcpy(&handle, &opaque, sizeof handle);
    NEED(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (handle.pid == getpid()) return CUDA_ERROR_INVALID_CONTEXT;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.pid, handle.fd);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (!fstat(fd, &file) && file.st_ino == handle.inode)
        return add(address, IMPORTED, file.st_size, fd);
    close(fd);
    return CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    CALL_IN_CONTEXT;
    return take_away(address, true);
}

/* ---- Copies ---- */

struct rows {
    CUdeviceptr target, source;
    size_t target_pitch, source_pitch, width, height;
};

static bool is_on_device(CUdeviceptr address) { return address - range < RANGE; }

static char *bytes_of(CUdeviceptr address, size_t size) {
    return holder(address) || is_on_device(address) ? device_bytes(address, size) : (char *)address;
}

static bool find_rows(const struct rows *rows, char **target, char **source) {
    *target = bytes_of(rows->target, (rows->height - 1) * rows->target_pitch + rows->width);
    *source = bytes_of(rows->source, (rows->height - 1) * rows->source_pitch + rows->width);
    return *target && *source;
}

static CUresult copy_rows(void *argument) {
    const struct rows *rows = argument;
    char *target, *source;
    if (!find_rows(rows, &target, &source)) return CUDA_ERROR_ILLEGAL_ADDRESS;
    for (size_t i = 0; i < rows->height; i++)
        memcpy(target + i * rows->target_pitch, source + i * rows->source_pitch, rows->width);
    return CUDA_SUCCESS;
}

static CUresult start_copy(struct rows rows, CUstream stream) {
    char *target, *source;
    if (!rows.width || !rows.height) return CUDA_SUCCESS;
    NEED(find_rows(&rows, &target, &source));
    NEED((size_t)llabs(target - source) >= rows.width); /* it is undefined for them to overlap */
    return enqueue(stream, copy_rows, memcpy(malloc(sizeof rows), &rows, sizeof rows));
}

CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream) {
    CALL_IN_CONTEXT;
    return start_copy((struct rows){target, source, size, size, size, 1}, stream);
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *copy, CUstream stream) {
    CALL_IN_CONTEXT;
    NEED(copy->srcMemoryType == CU_MEMORYTYPE_UNIFIED && !copy->srcXInBytes && !copy->srcY);
    NEED(copy->dstMemoryType == CU_MEMORYTYPE_UNIFIED && !copy->dstXInBytes && !copy->dstY);
    NEED(copy->WidthInBytes <= copy->srcPitch && copy->srcPitch <= MAX_PITCH);
    NEED(copy->WidthInBytes <= copy->dstPitch && copy->dstPitch <= MAX_PITCH);
    NEED(!(is_on_device(copy->srcDevice) && is_on_device(copy->dstDevice))); /* it "may fail" */
    return start_copy((struct rows){copy->dstDevice, copy->srcDevice, copy->dstPitch,
                                    copy->srcPitch, copy->WidthInBytes, copy->Height},
                      stream);
}
