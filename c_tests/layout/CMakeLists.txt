# Where each byte of a block lies, and transfers between layouts that differ.

add_host_tests(layouts shards)
add_host_and_gpu_tests(absent_roles context_parallel large_offsets layout_hazards like plane_refusals
    presets reshard runtime_bytes tensors)
foreach(name absent_roles large_offsets layout_hazards reshard)
    add_host_and_gpu_variants(${name} peers)
endforeach()

# These include the C samples of docs/layouts.md.
add_custom_command(OUTPUT layout_samples.h DEPENDS "${repository}/docs/layouts.md" VERBATIM
    COMMAND awk [[/^```/ { sample = 0 } sample { print > "layout_samples.h" } /^```c$/ { sample = 1 }]]
        "${repository}/docs/layouts.md")
add_host_tests(recipes)
add_host_and_gpu_tests(model_recipes)
add_check(gpu.model_recipes.methods model_recipes gpu methods)
add_custom_target(layout_samples DEPENDS layout_samples.h)
foreach(name recipes model_recipes)
    add_dependencies(${name} layout_samples)
    target_include_directories(${name} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
endforeach()
