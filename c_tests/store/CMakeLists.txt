# Stores, on both media. stores.h says how these tests are written.

add_library(store_support STATIC children.c contents.c folders.c packed_stores.c plain_packing.c
    store_files.c stores.c)
target_link_libraries(store_support PUBLIC support)
link_libraries(store_support)

add_host_tests(store_damaged_files store_eviction store_folders store_hazards store_huge_pages
    store_idle store_keys store_open_refusals store_owners store_packing_reports store_processes
    store_removal store_reports store_resizing)
add_host_and_gpu_tests(store_call_refusals store_cancels store_damaged_index store_damaged_layers
    store_layer_waits store_order store_packing_damage store_packing_property
    store_packing_round_trips store_reshard store_round_trips store_shapes store_slow_disk store_tiers)
add_gpu_tests(store_packing_streams)

add_variants(store_huge_pages too_few)
add_variants(store_owners users)
add_host_and_gpu_variants(store_packing_round_trips large)
add_variants(store_removal clear)

# This replaces pread and pwrite, so only the tests that stop the disk have it.
target_sources(store_removal PRIVATE held_io.c)
target_sources(store_slow_disk PRIVATE held_io.c)
