/* Prints, as JSON, which element CuTe gives to each lane and register slot. */
#include <cstdio>

#include <cute/tensor.hpp>

template <class Layout> static void print_layout(const char *name, const char *part, int step,
                                                 bool last = false)
{
    const Layout layout{};
    std::printf("\"%s %s\": [", name, part);
    for (int lane = 0; lane < 32; lane++) {
        std::printf(lane ? ", [" : "[");
        for (int slot = 0; slot < int(cute::size<1>(layout)); slot += step)
            std::printf(slot ? ", %d" : "%d", int(layout(lane, slot)) / step);
        std::printf("]");
    }
    std::printf(last ? "]\n" : "],\n");
}

template <class Operation> static void print_mma(const char *name)
{
    using Traits = cute::MMA_Traits<Operation>;
    print_layout<typename Traits::ALayout>(name, "a", 1);
    print_layout<typename Traits::BLayout>(name, "b", 1);
    print_layout<typename Traits::CLayout>(name, "c", 1);
}

/* These layouts count bits. */
template <class Operation> static void print_ldmatrix(const char *name, bool last)
{
    using Traits = cute::Copy_Traits<Operation>;
    print_layout<typename Traits::SrcLayout>(name, "source", 16);
    print_layout<typename Traits::DstLayout>(name, "destination", 16, last);
}

int main()
{
    std::printf("{\n");
    print_mma<cute::SM75_16x8x8_F32F16F16F32_TN>("k8 float16");
    print_mma<cute::SM80_16x8x16_F32F16F16F32_TN>("k16 float16");
    print_mma<cute::SM80_16x8x16_F32BF16BF16F32_TN>("k16 bfloat16");
    print_mma<cute::SM80_16x8x8_F32TF32TF32F32_TN>("k8 float32");
    print_ldmatrix<cute::SM75_U32x4_LDSM_N>("plain", false);
    print_ldmatrix<cute::SM75_U16x8_LDSM_T>("transposed", true);
    std::printf("}\n");
}
