{
 "configs": [
  {
   "config_name": "plain",
   "description": "The rows' checksum is 3e58264c185d1ad0.",
   "data_files": [
    {
     "split": "train",
     "path": [
      "plain/train/shard-000000.arrow"
     ]
    },
    {
     "split": "validation",
     "path": [
      "plain/validation/documents.arrow"
     ]
    }
   ]
  }
 ]
}
