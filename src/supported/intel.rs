// SPDX-License-Identifier: GPL-2.0

intel! {
    // The name in <asm/intel-family.h>, family, model => the kind of core, the uncore
    INTEL_HASWELL          6 0x3c => haswell;
    INTEL_HASWELL_X        6 0x3f => haswell;
    INTEL_HASWELL_L        6 0x45 => haswell;
    INTEL_HASWELL_G        6 0x46 => haswell;
    INTEL_BROADWELL        6 0x3d => broadwell;
    INTEL_BROADWELL_G      6 0x47 => broadwell;
    INTEL_BROADWELL_X      6 0x4f => broadwell;
    INTEL_BROADWELL_D      6 0x56 => broadwell;
    INTEL_SKYLAKE_L        6 0x4e => skylake;
    INTEL_SKYLAKE          6 0x5e => skylake;
    INTEL_SKYLAKE_X        6 0x55 stepping 11 => skylake, skx::COOPER_LAKE;
    INTEL_SKYLAKE_X        6 0x55 => skylake, skx::SKYLAKE; // and Cascade Lake
    INTEL_KABYLAKE_L       6 0x8e => skylake; // and Amber, Whiskey and Coffee Lake
    INTEL_KABYLAKE         6 0x9e => skylake; // and Coffee Lake
    INTEL_COMETLAKE        6 0xa5 => skylake;
    INTEL_COMETLAKE_L      6 0xa6 => skylake;
    INTEL_ICELAKE_X        6 0x6a => icelake::SERVER, icx::ICE_LAKE;
    INTEL_ICELAKE_D        6 0x6c => icelake::SERVER, icx::ICE_LAKE_D;
    INTEL_ICELAKE          6 0x7d => icelake;
    INTEL_ICELAKE_L        6 0x7e => icelake;
    INTEL_TIGERLAKE_L      6 0x8c => icelake;
    INTEL_TIGERLAKE        6 0x8d => icelake;
    INTEL_ROCKETLAKE       6 0xa7 => icelake;
    INTEL_SAPPHIRERAPIDS_X 6 0x8f => sapphire_rapids, spr::SAPPHIRE_RAPIDS;
    INTEL_EMERALDRAPIDS_X  6 0xcf => sapphire_rapids, spr::EMERALD_RAPIDS;
}
