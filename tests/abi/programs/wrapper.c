/* A profiling library. It must see the program's barrier, and none of the library's own. */
#include "check.h"

static int barriers;

int MPI_Barrier(MPI_Comm comm) {
    barriers++;
    return PMPI_Barrier(comm);
}

int MPI_Finalize(void) {
    printf(": %d barrier\n", barriers);
    return PMPI_Finalize();
}
