# Transfers with other contexts and processes. Each program's first comment explains its arguments.

add_host_tests(nixl_guest peer_access peer_children peer_closing peer_descriptors peer_growth
    peer_interruptions peer_metadata peer_reconnects peer_resets peer_stalled peer_turns)
add_host_and_gpu_tests(peer_batches peer_hazards peer_late_writes peer_notifications peer_processes)
add_gpu_tests(peer_full_stream peer_gpu_direct peer_vmm)

add_variants(peer_access users namespace)
add_variants(peer_children lo)
add_variants(peer_descriptors lo)
add_variants(peer_reconnects outage lo)

add_variants(peer_processes tcp)
add_host_and_gpu_variants(peer_processes confined lo)
# If UCX_TLS could turn on UCX's CUDA transports, a stream that waits for a peer could deadlock.
set_tests_properties(peer_processes.lo gpu.peer_processes.lo PROPERTIES ENVIRONMENT UCX_TLS=all)

add_check(gpu.peer_vmm.direct peer_vmm direct)
add_check(gpu.peer_gpu_direct.one_queue peer_gpu_direct)
set_tests_properties(gpu.peer_gpu_direct.one_queue PROPERTIES ENVIRONMENT CUDA_DEVICE_MAX_CONNECTIONS=1)
# This takes all of the GPU's memory.
add_check(gpu.peer_gpu_direct.full peer_gpu_direct full)
set_tests_properties(gpu.peer_gpu_direct.full PROPERTIES RUN_SERIAL ON)

add_programs(nixl_missing)
add_check(nixl_missing nixl_missing ${installed_library})

add_programs(peer_faults)
add_variants(peer_faults kill_sender kill_receiver stop cut)
foreach(fault kill_sender kill_receiver)
    add_check(peer_faults.${fault}.local peer_faults ${fault} local)
    add_check(peer_faults.${fault}.confined peer_faults ${fault} confined)
endforeach()
add_check(peer_faults.stop.confined peer_faults stop confined)

# Local peers, which map each other's pools. Only those with ucx in their names need NIXL.
add_host_tests(local_and_ucx local_folders mapped_lifetimes mapped_limits mapped_messages
    mapped_transfers)
add_host_and_gpu_tests(peer_late_pushes)
add_variants(peer_late_pushes ucx)
add_variants(local_folders network container)
add_programs(mapped_faults)
add_variants(mapped_faults kill_owner stop_owner kill_importer stop_importer)
foreach(name children growth hazards metadata)
    add_variants(peer_${name} mapped)
endforeach()
foreach(name batches notifications processes)
    add_host_and_gpu_variants(peer_${name} mapped)
endforeach()
foreach(word users namespace)
    add_check(peer_access.${word}.mapped peer_access ${word} mapped)
endforeach()
# These programs are in host/ and misuse/.
foreach(name after batch_refusals batches)
    add_check(${name}.mapped ${name} peers mapped)
endforeach()

# These map device memory with NIXL's default options.
foreach(name absent_roles after batches delivered_digests large_offsets)
    add_check(gpu.${name}.mapped ${name} gpu peers mapped)
endforeach()
add_check(gpu.property.mapped property gpu nixl mapped)
add_check(gpu.property.batches.mapped property gpu batches nixl mapped)

add_gpu_tests(mapped_gpu)
foreach(word kinds storages full memory)
    add_check(gpu.mapped_gpu.${word} mapped_gpu ${word})
endforeach()
set_tests_properties(gpu.mapped_gpu.full gpu.mapped_gpu.memory PROPERTIES RUN_SERIAL ON)
add_programs(mapped_gpu_faults)
foreach(fault kill_owner stop_owner kill_importer stop_importer)
    add_check(gpu.mapped_gpu_faults.${fault} mapped_gpu_faults ${fault})
    add_check(gpu.mapped_gpu_faults.${fault}.slots mapped_gpu_faults ${fault} slots)
endforeach()
