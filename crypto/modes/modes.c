#include "crypto/modes/modes.h"

#define FILL_GAP(member) ops.member = ops.member ? ops.member : member##_portable

struct mode_ops mode_ops_of(const struct simd_kernel *kernel)
{
    struct mode_ops ops = kernel->modes ? *kernel->modes : (struct mode_ops){ 0 };
    FILL_GAP(ctr_add);
    FILL_GAP(ctr_masked);
    FILL_GAP(nh64);
    FILL_GAP(vhash);
    FILL_GAP(polyhash);
    FILL_GAP(clhash);
    FILL_GAP(otr_encrypt);
    FILL_GAP(otr_decrypt);
    return ops;
}
