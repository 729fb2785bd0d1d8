// A copy through kvlift.hpp changes the named blocks and spares the others, and a refusal is an
// exception.
#include <kvlift.hpp>

#include <algorithm>
#include <cstdio>
#include <vector>

int main() {
    constexpr size_t blocks = 4, block_bytes = 2 * 2 * 16 * 64 * 2;
    kvlift::LayoutConfig config;
    config.kind = KVLIFT_LAYOUT_FULLY_CONTIGUOUS;
    config.num_blocks = blocks;
    config.num_layers = 2;
    config.outer_dim = 2;
    config.page_size = 16;
    config.inner_dim = 64;
    config.dtype_width_bytes = 2;

    std::vector<unsigned char> source(blocks * block_bytes), destination(source.size(), 0xff);
    for (size_t i = 0; i < source.size(); i++) source[i] = static_cast<unsigned char>(i % 251);
    std::vector<unsigned char> expected = destination;
    std::copy_n(&source[3 * block_bytes], block_bytes, &expected[0]);
    std::copy_n(&source[1 * block_bytes], block_bytes, &expected[2 * block_bytes]);

    const kvlift::Context context;
    const kvlift::Layout layout(config);
    const kvlift::Pool from =
        context.register_pool(layout, KVLIFT_STORAGE_SYSTEM, {{source.data(), source.size()}});
    const kvlift::Pool to = context.register_pool(layout, KVLIFT_STORAGE_SYSTEM,
                                                  {{destination.data(), destination.size()}});

    kvlift::transfer(from.blocks({3, 1}), to.blocks({0, 2})).wait();
    if (destination != expected) {
        std::fputs("the destination holds the wrong bytes\n", stderr);
        return 1;
    }

    try {
        kvlift::transfer(from.block(0), to.block(blocks)).wait();
    } catch (const kvlift::Error &error) {
        std::puts(error.what());
        return error.status() == KVLIFT_ERR_OUT_OF_RANGE ? 0 : 1;
    }
    std::fputs("a block past the end was accepted\n", stderr);
    return 1;
}
