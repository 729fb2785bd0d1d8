# Pools in files: creating and sharing them, each engine of I/O, and what happens when I/O fails.

add_host_tests(durability file_cancels file_creation file_owners file_pools file_sharing file_spans)
add_host_and_gpu_tests(file_fallbacks file_faults file_truncation)
add_gpu_tests(disk_order)

add_variants(file_cancels nixl threads)
add_variants(file_truncation nixl threads)
add_host_and_gpu_variants(file_faults nixl)

add_programs(file_stamps)
add_check(file_stamps file_stamps "${released}")
