#pragma once

/// What `--json` prints. Scripts rely on the keys: add to them, but do not rename them.
namespace headrace::cli {

struct BenchFindings;
struct DoctorFindings;
struct InfoFindings;
struct LoadFindings;
struct LsFindings;
struct PageCacheFindings;
struct RegisteredFindings;

void print_json(const BenchFindings& findings);
void print_json(const DoctorFindings& findings);
void print_json(const InfoFindings& findings);
void print_json(const LoadFindings& findings);
void print_json(const LsFindings& findings);
void print_json(const PageCacheFindings& findings);
void print_json(const RegisteredFindings& findings);

}  // namespace headrace::cli
