// SPDX-License-Identifier: GPL-2.0

intel! {
    // The name in <asm/intel-family.h>, family, model => the kind of core, the uncore
    // A hybrid has several kinds: Core | Atom | low-power Atom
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
    INTEL_SKYLAKE_X        6 0x55 stepping 11 => skylake::SERVER, skx::COOPER_LAKE;
    INTEL_SKYLAKE_X        6 0x55 => skylake::SERVER, skx::SKYLAKE; // and Cascade Lake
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
    INTEL_GRANITERAPIDS_X  6 0xad => granite_rapids, gnr::GRANITE_RAPIDS;
    INTEL_GRANITERAPIDS_D  6 0xae => granite_rapids, gnr::GRANITE_RAPIDS_D;
    INTEL_DIAMONDRAPIDS_X 19 0x01 => diamond_rapids, dmr::DIAMOND_RAPIDS;
    INTEL_ATOM_TREMONT_D   6 0x86 => tremont;
    INTEL_ATOM_TREMONT     6 0x96 => tremont;
    INTEL_ATOM_TREMONT_L   6 0x9c => tremont;
    INTEL_ATOM_GRACEMONT   6 0xbe => gracemont;
    INTEL_ATOM_CRESTMONT_X 6 0xaf => crestmont, gnr::SIERRA_FOREST;
    INTEL_ATOM_CRESTMONT   6 0xb6 => crestmont;
    INTEL_ATOM_DARKMONT_X  6 0xdd => darkmont, gnr::CLEARWATER_FOREST;
    INTEL_BARTLETTLAKE     6 0xd7 => alder_lake::BARTLETT_LAKE;
    INTEL_ALDERLAKE        6 0x97 => alder_lake | alder_lake::ATOM;
    INTEL_ALDERLAKE_L      6 0x9a => alder_lake | alder_lake::ATOM;
    INTEL_RAPTORLAKE       6 0xb7 => alder_lake::RAPTOR_LAKE | alder_lake::ATOM;
    INTEL_RAPTORLAKE_P     6 0xba => alder_lake::RAPTOR_LAKE | alder_lake::ATOM;
    INTEL_RAPTORLAKE_S     6 0xbf => alder_lake::RAPTOR_LAKE | alder_lake::ATOM;
    INTEL_METEORLAKE       6 0xac => meteor_lake | meteor_lake::ATOM;
    INTEL_METEORLAKE_L     6 0xaa => meteor_lake | meteor_lake::ATOM;
    INTEL_ARROWLAKE_U      6 0xb5 => meteor_lake::REFRESH | meteor_lake::ATOM;
    INTEL_LUNARLAKE_M      6 0xbd => lunar_lake | lunar_lake::ATOM;
    INTEL_ARROWLAKE        6 0xc6 => arrow_lake | arrow_lake::ATOM;
    INTEL_ARROWLAKE_H      6 0xc5 => arrow_lake::H | arrow_lake::H_ATOM | arrow_lake::H_LOW_POWER;
    INTEL_PANTHERLAKE_L    6 0xcc => panther_lake | panther_lake::ATOM;
    INTEL_PANTHERLAKE_R    6 0xe5 => panther_lake | panther_lake::ATOM;
    INTEL_WILDCATLAKE_L    6 0xd5 => panther_lake | panther_lake::ATOM;
    INTEL_NOVALAKE        18 0x01 => nova_lake | nova_lake::ATOM;
    INTEL_NOVALAKE_L      18 0x03 => nova_lake | nova_lake::ATOM;
}
